"""Labelled tasks, and how a model is scored on each."""
