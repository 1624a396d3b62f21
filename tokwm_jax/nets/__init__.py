"""Layers and records that the families share. Losses and updates are in `method`."""
