"""Forward passes only. Losses and updates are in `method`."""
