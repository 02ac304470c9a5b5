"""Training a pair classifier from labelled pairs."""
