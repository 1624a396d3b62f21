import io
import logging
import sys

import pytest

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
