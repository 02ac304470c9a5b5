"""Scores, thresholds and calibration."""
