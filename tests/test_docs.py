import re

import pytest

from experiments import document
from tokwm_jax.analysis import metrics, runs
from tokwm_jax.core import scores


@pytest.mark.parametrize("page", document.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert document.refreshed(text) == text, "run `make docs`"
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_equation_map_names_code_that_exists():
    places = re.findall(
        r"`(\w+/\w+\.py)`: `(\w+)", (document.ROOT / "docs" / "method.md").read_text(encoding="utf-8")
    )
    assert len(places) > 14
    for path, name in places:
        assert re.search(rf"(def|class) {name}\b", (document.ROOT / "tokwm_jax" / path).read_text()), name


@pytest.mark.parametrize("seed", range(3))
def test_the_published_probe_runs_reach_90_percent(seed):
    summary = metrics.summarise(runs.read(document.RESULTS / "probe" / "tokwm" / f"seed{seed}"))
    for game, best in scores.PROBE_BEST.items():
        assert summary["scores"][game]["just_trained"]["mean"] >= 0.9 * best
