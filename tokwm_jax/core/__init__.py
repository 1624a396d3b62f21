"""What every other layer shares. Imports nothing else from the project."""
