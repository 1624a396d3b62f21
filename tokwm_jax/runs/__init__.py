"""Configuration, presets, wiring, and the folder of a run: the one place that puts the parts together."""
