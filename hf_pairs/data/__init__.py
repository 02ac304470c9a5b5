"""Reading files, choosing columns and labels, noise, packing and collators."""
