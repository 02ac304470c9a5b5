"""Encoding, predicting, searching and finding duplicates."""
