"""`python -m tests.killed SIGNAL MODULE:FUNCTION N ARGUMENTS...` runs `tokwm ARGUMENTS...`, and signals
itself just before the Nth call of that function."""

import itertools
import os
import pkgutil
import signal
import sys

from tokwm_jax.cli.main import main

if __name__ == "__main__":
    name, target, fatal, *arguments = sys.argv[1:]
    path, _, attribute = f"tokwm_jax.{target}".replace(":", ".").rpartition(".")
    owner, calls = pkgutil.resolve_name(path), itertools.count(1)
    original = getattr(owner, attribute)

    def wrapped(*given, **named):
        if next(calls) == int(fatal):
            os.kill(os.getpid(), getattr(signal, name))
        return original(*given, **named)

    setattr(owner, attribute, wrapped)
    sys.exit(main(arguments))
