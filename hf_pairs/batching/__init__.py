"""From texts to packed batches of tensors: words, noise, bags, packing and collators."""
