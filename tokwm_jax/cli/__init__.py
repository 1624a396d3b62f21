"""The commands. They parse and print, and leave the work to `runs`."""
