"""Saved results as plots on a page."""
