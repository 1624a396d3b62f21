"""Entry points for a checkout, and published results. Not part of the wheel."""
