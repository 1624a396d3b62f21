"""Frames to tokens and back: the protocol, and one file for each kind with its fitting."""
