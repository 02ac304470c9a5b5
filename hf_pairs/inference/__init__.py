"""Running models: texts to vectors, and pairs to scores."""
