"""Networks for track tokens. Not part of the paper."""
