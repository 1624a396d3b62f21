import io
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import COUNTING
from tokwm_jax.core.types import EnvOptions, Task
from tokwm_jax.protocol.evaluate import Match, play
from tokwm_jax.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_the_eta_leaves_out_the_time_spent_compiling(stream, monkeypatch):
    output, clock = stream(), iter([0, 100, 140, 140])
    monkeypatch.setattr(sys, "stderr", output)
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    monkeypatch.setattr(progress, "log", logging.Logger("plain"))
    progress.log.addHandler(logging.StreamHandler(output))
    with progress.Progress("Training", 11) as bar:
        for done in (1, 5, 5):
            bar.update(done, "Krull")
    assert "5/11, 02:20 spent, ETA 01:00, Krull" in output.getvalue()
    assert ("\r" in output.getvalue()) == ("45%|" in output.getvalue()) == (stream is Terminal)


def test_a_long_evaluation_speaks_while_no_episode_ends_and_a_short_one_is_silent(monkeypatch):
    output, now = io.StringIO(), [0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "log", logging.Logger("plain"))
    progress.log.addHandler(logging.StreamHandler(output))

    def evaluate(seconds_a_step):
        def act(params, carry, step, task, key):
            now[0] += seconds_a_step
            return np.zeros(len(step.first), int), carry, ()

        agent = SimpleNamespace(initial_carry=lambda batch: (), act=act)
        match = Match(COUNTING.make(EnvOptions(2, 0, 0, 99, False)), Task(0, False, COUNTING.legal))
        play(agent, {}, [match], np.random.default_rng(0))
        return output.getvalue().splitlines()

    assert evaluate(1) == []
    assert evaluate(10) == [
        "Episodes scored: 0/2, 00:20 spent, step 2",
        "Episodes scored: 1/2, 00:40 spent, step 4",
    ]
