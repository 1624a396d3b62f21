"""`tokwm play`, from a checkout."""

import sys

from tokwm_jax.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["play", *sys.argv[1:]]))
