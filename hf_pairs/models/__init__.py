"""The packed forward path, and the two models built on it."""
