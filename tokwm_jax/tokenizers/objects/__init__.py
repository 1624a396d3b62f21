"""Atari's own screen as tracked objects and a map of scenery, with no labels or RAM. Not in the paper."""
