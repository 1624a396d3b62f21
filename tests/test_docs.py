import re

import pytest

from experiments import (
    atari_tables,
    document,
    plasticity_tables,
    retention_tables,
    score_tables,
    search_tables,
)
from tokwm_jax.analysis import metrics, runs
from tokwm_jax.core import scores
from tokwm_jax.runs import minatar_studies


@pytest.mark.parametrize(
    "page",  # one of them counts the FLOPs of two large presets
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem == "performance"))
        for page in document.PAGES
    ],
)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert document.refreshed(text) == text, "run `make docs`"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                anchor
            )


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
    page = "<!-- table: quick -->\n| stale |\n<!-- end -->"
    assert "stale" not in document.refreshed(page) and "minatar:breakout" in document.refreshed(page)


def test_a_tables_cell_has_students_interval():
    """The standard error of these is 1, and tables give 2.776 for four degrees of freedom."""
    assert score_tables.cell([-1, -1, -1, -1, 4], 2) == "0.00 ± 2.78" and score_tables.cell([3], 0) == "3"


def test_breakouts_dreams_have_no_star_where_welchs_test_gives_none():
    """Against their floor, p is 0.11."""
    (row,) = (row for row in score_tables.imagination()[1] if row[0] == "breakout")
    assert "*" not in row[2]


def test_what_is_kept_is_a_share_of_the_mean_gain_over_random_play():
    seeds = [
        {"scores": {"game": {"random": {"mean": 2}, "just_trained": {"mean": top}, "final": {"mean": end}}}}
        for top, end in ((4, 4), (20, 5))
    ]
    assert retention_tables.kept(seeds, "game") == 0.25


def test_the_score_without_the_id_is_the_last_one_scored_without_it():
    """DQN's scores are 9 on Breakout and 33 on Space Invaders."""
    modes = {"aware": {"returns": [[0, 0], [0, 0]]}, "agnostic": {"returns": [[1, 9], [2, 33]]}}
    seed = {"games": ["minatar:breakout", "minatar:space_invaders"], "modes": modes}
    assert retention_tables.without_id([seed]) == pytest.approx([1.0])


def test_each_baseline_is_compared_at_the_best_of_its_twelve_trials():
    arms = minatar_studies.minatar()["arms"]
    for agent in minatar_studies.TUNED:
        trials = search_tables.trials(agent)
        best = max(trials, key=lambda trial: trial.score)
        assert len(trials) == 12 and best.settings.items() <= arms[agent].items()


def test_the_atari_aggregate_is_over_games_and_then_seeds(monkeypatch):
    """The references are 0.1 and 12.1 on Boxing, 0 and 29.6 on Freeway, 1.7 and 30.5 on Breakout."""

    def summaries(study, arm):
        seeds = [{"Boxing": x, "Freeway": 14.8, "Breakout": 1.7} for x in (12.1, 48.1)]
        return [
            {
                "games": list(seed),
                "scores": {
                    game: {"final": {"mean": x}, "blindfolded": {"mean": 1.7}} for game, x in seed.items()
                },
            }
            for seed in seeds
        ]

    monkeypatch.setattr(atari_tables, "summaries", summaries)
    assert atari_tables.finals()[1][0][1:7] == ["2", "30", "15", "2", "1.00 ± 6.35", "0.50 ± 0.00"]


def test_the_steps_to_learn_a_game_count_from_its_own_start():
    """Half-way from random play to DQN is 4.7 on Breakout. What it scored before its turn does not count."""
    game = "minatar:breakout"
    run = runs.read(document.RESULTS / "plasticity" / "lora" / "seed0")

    def steps(*scored):
        rows = [runs.Evaluation(step, 2, False, game, "aware", [score]) for step, score in scored]
        return plasticity_tables.steps_to_learn(run._replace(evaluations=rows))

    assert steps((24_000, 9.0), (25_000, 4.6), (26_000, 4.8), (27_000, 9.0)) == 2000
    assert steps((24_000, 9.0), (36_000, 4.6)) is None
