"""Measurements of speed and resources. Not part of the wheel."""
