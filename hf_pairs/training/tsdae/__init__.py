"""Training a sentence encoder from unlabelled text."""
