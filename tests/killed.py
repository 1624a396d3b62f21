"""Runs a `tokwm` command, and signals it just before the Nth call of a function.

In a process of its own, that is `python -m tests.killed SIGNAL MODULE:FUNCTION N ARGUMENTS...`.
"""

import itertools
import pkgutil
import shutil
import signal
import sys
from unittest import mock

from tokwm_jax.cli.main import main

LEARNING = "method.agent:WorldModelAgent.learn"


class Killed(BaseException):
    pass


def _before_call(target, number, action):
    path, _, attribute = f"tokwm_jax.{target}".replace(":", ".").rpartition(".")
    owner, calls = pkgutil.resolve_name(path), itertools.count(1)
    original = getattr(owner, attribute)

    def wrapped(*given, **named):
        if next(calls) == int(number):
            action()
        return original(*given, **named)

    return mock.patch.object(owner, attribute, wrapped)


def here(name, target, number, arguments, folder=None):
    """In this process, and gives the status. SIGKILL leaves `folder` as it was at that instant."""

    def strike():
        if name != "SIGKILL":
            return signal.raise_signal(getattr(signal, name))
        shutil.copytree(folder, folder.with_suffix(".killed"))
        raise Killed

    try:
        with _before_call(target, number, strike):
            return main(list(map(str, arguments)))
    except Killed:  # whose way out has tidied up, as a kill would not
        shutil.rmtree(folder)
        folder.with_suffix(".killed").rename(folder)
        return -signal.SIGKILL


if __name__ == "__main__":
    name, target, number, *arguments = sys.argv[1:]
    with _before_call(target, number, lambda: signal.raise_signal(getattr(signal, name))):
        sys.exit(main(arguments))
