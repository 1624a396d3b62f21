"""Watching: the real game beside the dream, in a window or a file."""
