"""Networks for objects and scenery. Not part of the paper."""
