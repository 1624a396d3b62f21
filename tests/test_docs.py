import re

import pytest

from experiments import document, goals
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
def test_the_published_probe_runs_learned_by_looking_and_kept_it(seed):
    summary = metrics.summarise(runs.read(document.RESULTS / "probe" / "tokwm" / f"seed{seed}"))
    for game, best in scores.PROBE_BEST.items():
        found = {
            name: summary["scores"][game][name]["mean"] / best
            for name in ("just_trained", "final", "blindfolded")
        }
        assert min(found["just_trained"], found["final"]) >= 0.9 and found["blindfolded"] < 0.4


def test_a_stale_table_is_noticed():
    page = "<!-- table: probe headline -->\n| stale |\n<!-- end -->"
    assert "stale" not in document.refreshed(page) and "probe:catch" in document.refreshed(page)


def test_the_goals_by_hand():
    """Margins of 100, 200 and 300 have a standard error of 57.7; those of 0, 100 and 500 have 152.8."""

    def game(name, blindfolded, just_trained, final, agnostic):
        gains = blindfolded, just_trained, [final] * 3, [agnostic] * 3
        return name, goals.Scores(*([goals.FLOORS[name] + x for x in row] for row in gains))

    verdict = goals.judge(
        dict(
            [
                game("Krull", [0, 0, 0], [100, 200, 300], final=400, agnostic=100),
                game("BeamRider", [0, 0, 0], [0, 100, 500], final=0, agnostic=0),
                game("Hero", [100, 100, -200], [100, 200, 300], final=100, agnostic=300),
                game("MsPacman", [90, 190, 290], [100, 200, 300], final=200, agnostic=50),
            ]
        )
    )
    assert verdict == (["Krull", "Hero", "MsPacman"], ["Krull", "MsPacman"], 0.75, 0.5)
    assert not goals.beats([9], [0])
