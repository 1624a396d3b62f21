"""The report over many runs."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from tests.test_report import between, write_run
from tokwm_jax import InputError, forgetting_and_transfer
from tokwm_jax.analysis import aggregate, arms, discovery, runs, study_plots
from tokwm_jax.cli.main import main

# F is 0.5 and 0.125, and Z is 0.25 and 0. Catch's best is 10, and shoot's 100.
SEEDS = [
    {"probe:catch": [2, 10, 5], "probe:shoot": [10, 30, 80]},
    {"probe:catch": [2, 8, 7], "probe:shoot": [10, 10, 100]},
]


def write_arm(folder, seeds=(0, 1), **config):
    folder.mkdir(parents=True)
    return [write_run(folder / f"seed{seed}", SEEDS[seed], seed=seed, **config) for seed in seeds]


def compared(capsys, *arguments):
    assert main(["report", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_table_4_by_hand(tmp_path, capsys):
    for run in write_arm(tmp_path / "tokwm"):
        (run / "run.json").write_text(json.dumps({"pretrained": {"games": ["probe:catch"], "steps": 700}}))
    arm = compared(capsys, tmp_path)["arms"]["tokwm"]
    found = arm["modes"]["aware"]
    for name, mean, error in [
        ("forgetting", 0.3125, 0.1875),
        ("worst_drop", 0.3125, 0.1875),
        ("transfer", 0.125, 0.125),
        ("just_trained", 0.9, 0),
        ("final", 0.75, 0.1),
    ]:
        interval = found[name].pop("interval")  # Student's t is 12.7062 for two seeds
        assert interval == pytest.approx([mean - 12.7062 * error, mean + 12.7062 * error], abs=1e-4)
        assert found[name] == pytest.approx({"mean": mean, "standard_error": error, "seeds": 2}, abs=1e-9), (
            name
        )
    assert found["final_iqm"]["mean"] == pytest.approx(0.75)  # of 0.5, 0.7, 0.8 and 1
    assert found["final_iqm"]["interval"] is None
    assert found["forgetting_matrix"]["cells"] == [[None, 0.3125], [None, None]]
    assert (arm["pretraining_steps"], arm["online_steps"], found["quoted"]) == (700, 20, None)
    folders, _ = discovery.search(tmp_path)
    line = study_plots.curves(arms.group([runs.read(path) for path in folders])).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[0, 2], [1, 9], [2, 6]]


def test_the_papers_figures_stand_only_beside_atari_runs(tmp_path, capsys):
    write_run(tmp_path / "tokwm", {"Hero": [0, 10, 5], "Krull": [0, 0, 5]})
    arm = compared(capsys, tmp_path, "--label", "tokwm=Ours")["arms"]["tokwm"]
    assert arm["label"] == "Ours" and arm["modes"]["aware"]["quoted"] == ["-0.08 ± 0.01", "0.02 ± 0.01"]


def test_the_worst_drop_shows_what_f_averages_away(tmp_path, capsys):
    write_run(tmp_path / "a", {"A": [0, 10, 1, 10], "B": [0, 0, 5, 5], "C": [0, 0, 0, 5]})
    found = compared(capsys, tmp_path)["arms"]["a"]["modes"]["aware"]
    assert (found["forgetting"]["mean"], found["worst_drop"]["mean"], found["quoted"]) == (0, 0.9, None)


def test_a_game_without_reference_scores_runs_from_the_worst_seen_to_the_best(tmp_path, capsys):
    write_run(tmp_path / "a", {"A": [-200, -100]})
    write_run(tmp_path / "b", {"A": [-200, -175]}, agent="ewc")
    found = compared(capsys, tmp_path)["arms"]
    assert [arm["modes"]["aware"]["final"]["mean"] for arm in found.values()] == [1, 0.25]
    assert [arm["pretraining_steps"] for arm in found.values()] == [None, 0]


def test_differences_between_games_do_not_widen_the_interquartile_means_interval():
    assert aggregate.interquartile(np.tile([0.0, 1, 3, 100], (5, 1))) == {"mean": 2, "interval": [2, 2]}


def test_coras_smoothing_and_pooled_normaliser(tmp_path, capsys):
    write_arm(tmp_path / "tokwm")
    # Catch's running means are 2, 6, 17/3 and 2, 5, 17/3, and the largest of them all is 6.
    found = compared(capsys, tmp_path, "--cora")["arms"]["tokwm"]["modes"]["aware"]
    assert found["forgetting"]["mean"] == pytest.approx((1 / 3 - 2 / 3) / 6 / 2)
    early = [between("A", 1000) | {"step": step} for step in range(1, 22)]
    write_run(tmp_path / "long", {"A": [0, 0]}, steps_per_game=100, extra=early)
    path = tmp_path / "long" / "evaluations.jsonl"
    path.write_text(
        path.read_text().replace(
            '"step": 10, "tasks_done": 1, "boundary": true', '"step": 100, "tasks_done": 1, "boundary": true'
        )
    )
    assert compared(capsys, tmp_path / "long", "--cora")["scores"]["A"]["final"]["mean"] == 950


def test_one_seed_has_no_error_and_unfair_comparisons_are_named(tmp_path, capsys):
    write_arm(tmp_path / "tokwm", env={"sticky": 0.25})
    write_arm(tmp_path / "impala", [1], agent="impala", steps_per_game=20, env={"sticky": 0})
    cut = write_arm(tmp_path / "clear")[0] / "evaluations.jsonl"
    cut.write_text("".join(cut.read_text().splitlines(keepends=True)[:4]))
    (write_arm(tmp_path / "ewc", [0])[0] / "evaluations.jsonl").write_text("")
    assert main(["report", str(tmp_path)]) == 0
    output, warnings = capsys.readouterr()
    row = next(" ".join(line.split()) for line in output.splitlines()[::-1] if line.startswith("impala"))
    assert row.startswith("impala 1 0.85 0.90 0.12 40") and "quoted" not in output
    for phrase in [
        "impala lacks seed 0",
        "ewc/seed0 has no evaluation yet",
        "budgets differ: the real steps in all are 20 for clear, tokwm; 40 for impala",
        "protocols differ: env.sticky is 0 for impala; 0.25 for tokwm",
        "seed0 is unfinished, at step 10, and is left out",
    ]:
        assert phrase in warnings and phrase in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.parametrize("pretraining, warned", [(20, False), (4000, True)])
def test_budgets_are_compared_with_pretraining_counted(pretraining, warned, tmp_path, capsys):
    write_arm(tmp_path / "impala", agent="impala", steps_per_game=10 if warned else 20)
    for run in write_arm(tmp_path / "tokwm"):
        (run / "run.json").write_text(json.dumps({"pretrained": {"games": ["A"], "steps": pretraining}}))
    assert ("budgets differ" in str(compared(capsys, tmp_path)["warnings"])) == warned


def test_loose_runs_group_by_their_settings_and_like_names_stay_apart(tmp_path, capsys):
    for name, config in {
        "one": {"seed": 0},
        "two": {"seed": 1},
        "other": {"seed": 0, "agent": "ewc"},
    }.items():
        write_run(tmp_path / name, **config)
    write_arm(tmp_path / "x" / "tokwm")
    write_arm(tmp_path / "y" / "tokwm")
    found = compared(capsys, tmp_path, tmp_path / "one")["arms"]
    assert {name: arm["seeds"] for name, arm in found.items()} == {
        "one": [0, 1], "other": [0], "x/tokwm": [0, 1], "y/tokwm": [0, 1],
    }  # fmt: skip


def test_names_stay_text_in_every_format(tmp_path):
    names = ["<img src=x onerror=alert(1)>", "=1+1", "_50% $\\oops{$ & co"]
    for name in names:
        write_arm(tmp_path / name, [0])
    assert main(["report", str(tmp_path)]) == 0
    out, page, texts, sources = tmp_path / "report", HTMLParser(), [], []
    page.handle_data = texts.append
    page.handle_starttag = lambda tag, pairs: sources.extend(x for key, x in pairs if key in ("src", "href"))
    page.feed((out / "report.html").read_text())
    assert set(names) <= set(texts) and len(sources) == 4 and all(x.startswith("data:") for x in sources)
    rows = list(csv.DictReader((out / "figures.csv").read_text().splitlines()))
    assert {row["arm"] for row in rows} == {names[0], "'=1+1", names[2]}
    assert {row["mean"] for row in rows if row["figure"] == "forgetting"} == {"0.5"}
    latex = (out / "tables.tex").read_text()
    assert r"\_50\% \$\textbackslash{}oops\{\$ \& co & 1 &" in latex and not re.search("[<±]", latex)
    assert all(
        (out / f"{name}.pdf").read_bytes()[:4] == b"%PDF" for name in ("curves", "forgetting", "transfer")
    )


def test_f_and_z_from_a_matrix():
    returns = [[10, 100, 60, 70], [20, 40, 100, 50], [-20, -10, -15, -5]]
    found = forgetting_and_transfer(returns, peaks=[100, 200, 20])
    assert found[:2] == pytest.approx(((0.4 - 0.1 + 0.25) / 3, (0.1 + 0.5 - 0.25) / 3))
    np.testing.assert_allclose(found.forgetting_matrix[0], [np.nan, 0.4, -0.1])
    assert forgetting_and_transfer([[0, 4, 1], [np.nan, 1, 2]])[:2] == (0.75, None)
    for wrong in [[1, 2], [3, 4]], [[1, 2, 3], [4]], [], [[0, np.inf]]:
        with pytest.raises(InputError, match="returns"):
            forgetting_and_transfer(wrong)
