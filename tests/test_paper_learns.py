"""The paper's own path learns: VQ-VAE, frame encoder, attention pooling, and imagination alone."""

import pytest

from tests.helpers import ROOT
from tokwm_jax.analysis import metrics, runs
from tokwm_jax.cli.main import main


@pytest.mark.slow
def test_the_narrowed_paper_preset_learns_to_catch(tmp_path):
    assert (
        main(["continual", "--config", str(ROOT / "tests/narrow_paper.py"), "--workdir", str(tmp_path)]) == 0
    )
    run = runs.read(tmp_path)
    scores = metrics.summarise(run)["scores"]["probe:catch"]
    assert scores["just_trained"]["mean"] > 7.5 and scores["blindfolded"]["mean"] < 4.5  # chance is 2.5
