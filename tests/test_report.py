import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

from tests.helpers import python
from tokwm_jax.analysis import metrics, plots, published, runs
from tokwm_jax.cli.main import main

PAPER = json.loads((Path(__file__).parent / "data" / "paper_tables.json").read_text())

# After 0, 1, 2 and 3 games. B also reaches 200 between boundaries.
RETURNS = {"A": [10, 100, 60, 70], "B": [20, 40, 100, 50], "C": [-20, -10, -15, -5]}


def write_run(folder, returns=RETURNS, sequence=None, extra=(), **config):
    folder.mkdir(exist_ok=True)
    config = {"seed": 0, "games": sequence or list(returns), "agent": "tokwm", "steps_per_game": 10} | config
    (folder / "config.json").write_text(json.dumps(config))
    rows = [
        {
            "step": 10 * done,
            "tasks_done": done,
            "boundary": True,
            "game": game,
            "mode": "aware",
            "returns": [r - 1, r + 1],
        }
        for done, column in enumerate(zip(*returns.values(), strict=True))
        for game, r in zip(returns, column, strict=True)
    ]
    (folder / "evaluations.jsonl").write_text("".join(json.dumps(row) + "\n" for row in [*extra, *rows]))
    return folder


def between(game, score, mode="aware"):
    return {"step": 15, "tasks_done": 1, "boundary": False, "game": game, "mode": mode, "returns": [score]}


def aware(folder):
    return metrics.summarise(runs.read(folder))["modes"]["aware"]


@pytest.mark.parametrize("table", PAPER["tables"], ids=lambda table: f"table {table['table']}")
def test_the_printed_means_of_tables_5_to_12_follow_from_their_cells(table, tmp_path):
    """Builds returns that have the printed cells, and takes them through the whole report."""
    returns = {}
    for row, game in enumerate(PAPER["games"]):
        steps = [
            table["cells"].get(f"{row},{column}", 0) * (-1 if table["metric"] == "F" else 1)
            for column in range(6)
        ]
        path = [sum(steps[:done]) for done in range(7)]
        returns[game] = [100 * (value - (max(path) + min(path)) / 2) for value in path]
    folder = write_run(tmp_path, returns, extra=[between(game, 100) for game in returns])
    found = aware(folder)["forgetting_matrix" if table["metric"] == "F" else "transfer_matrix"]
    cells = {
        f"{i},{j}": cell
        for i, row in enumerate(found["cells"])
        for j, cell in enumerate(row)
        if cell is not None
    }
    assert cells == pytest.approx(table["cells"])
    for name in ("row_means", "column_means", "mean"):
        assert found[name] == pytest.approx(table[name], abs=0.0051)


def test_f_and_z_by_hand(tmp_path):
    others = [between("A", 900, "random"), between("A", 900, "agnostic")]  # not of this mode's normaliser
    found = aware(write_run(tmp_path, extra=[between("B", 200), *others]))
    assert found["forgetting"] == pytest.approx((0.4 - 0.1 + 0.25) / 3)
    assert found["transfer"] == pytest.approx((0.1 + 0.5 - 0.25) / 3)


def test_a_game_that_never_scores_is_left_out_and_not_counted_as_zero(tmp_path):
    found = aware(write_run(tmp_path, RETURNS | {"A": [0] * 4}))
    assert found["forgetting_matrix"]["cells"][0] == [None] * 3 and found["forgetting"] == 0.5


@pytest.mark.parametrize("returns", [{"A": [1, 5]}, {"A": [0, 0, 0], "B": [0, 0, 0]}, {"A": [1], "B": [2]}])
def test_what_is_undefined_says_so(returns, tmp_path, capsys):
    found = aware(write_run(tmp_path, returns))
    assert (found["forgetting"], found["transfer"]) == (None, None)
    assert main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out.split()[-3:] == ["task-aware", "n/a", "n/a"]


def test_only_the_first_cycle_counts_but_all_of_them_normalise(tmp_path):
    found = aware(write_run(tmp_path, {"A": [0, 10, 5, 20, 0], "B": [0, 1, 4, 0, 4]}, cycles=2))
    assert (found["forgetting"], found["transfer"]) == (0.25, 0.25)


def test_training_a_game_again_is_neither_forgetting_nor_transfer(tmp_path):
    found = aware(write_run(tmp_path, {"A": [0, 10, 5, 20], "B": [0, 1, 4, 2]}, ["A", "B", "A"]))
    assert found["forgetting_matrix"]["cells"] == [[None, 0.25, None], [None, None, 0.5]]
    assert found["transfer_matrix"]["cells"] == [[None] * 3, [0.25, None, None]]


@pytest.mark.parametrize("name", ["config.json", "evaluations.jsonl"])
def test_a_file_in_another_encoding_is_refused_by_name(name, tmp_path, capsys):
    path = write_run(tmp_path) / name
    path.write_bytes(path.read_text().encode("utf-16"))
    assert main(["report", str(tmp_path)]) == 2 and f"{name}: it is not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_logs_that_went_through_windows(encoding, tmp_path):
    folder = write_run(tmp_path / "mes résultats [1]")
    expected = aware(folder)
    for path in folder.iterdir():
        path.write_bytes((path.read_text() + "\n").replace("\n", "\r\n").encode(encoding))
    assert aware(folder) == expected


def test_a_log_cut_by_a_kill_gives_the_cells_that_exist(tmp_path, capsys):
    path = write_run(tmp_path) / "evaluations.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:10])[:-9])
    assert main(["report", str(tmp_path), "--json"]) == 0
    output, warnings = capsys.readouterr()
    summary = json.loads(output)
    assert summary["modes"]["aware"]["forgetting"] == 0.4 and not summary["finished"]
    assert summary["scores"]["A"]["final"] is None and "line 10: cut short" in warnings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"returns": []}, "returns must be"),
        ({"returns": [float("nan")]}, "returns must be"),
        ({"step": "ten"}, "step must be"),
        ({"boundary": "false"}, "boundary must be"),
        ({"game": "D"}, "game must be"),
    ],
)
def test_a_bad_row_is_named_by_its_line(change, message, tmp_path, capsys):
    assert main(["report", str(write_run(tmp_path, extra=[between("A", 1) | change]))]) == 2
    assert f"line 1: {message}" in capsys.readouterr().err


def test_the_report_shows_returns_beside_f_and_z_and_draws_the_curves(tmp_path, capsys):
    assert (
        main(["report", str(write_run(tmp_path, {"Krull": [1598, 2665.5, 1598], "Hero": [0, 0, 100]}))]) == 0
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for line in [
        "Krull 1,598 2,666 1,598",
        "Krull 0.00 1.00 0.00",
        "Krull - 0.40 0.40",
        "task-aware 0.40 0.00",
    ]:
        assert line in lines
    assert (tmp_path / "report" / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert plots.learning_curves(runs.read(tmp_path)).axes[0].lines[0].get_ydata().tolist() == [
        1598,
        2665.5,
        1598,
    ]


@pytest.mark.parametrize("content", ["", '{"pretrained": "runs/shared"}', '{"pretrained": {"games": 3}}'])
def test_a_report_does_without_run_json(content, tmp_path):
    (write_run(tmp_path) / "run.json").write_text(content)
    assert metrics.summarise(runs.read(tmp_path))["pretrained"] is None


def test_names_stay_text(tmp_path, capsys):
    assert main(["report", str(write_run(tmp_path, {"$\\oops{$": [1, 2, 3], "a\nb": [1, 2, 3]}))]) == 0
    output = capsys.readouterr().out
    assert "$\\oops{$" in output and "a\\nb" in output


def test_report_needs_no_jax(tmp_path):
    script = "import sys; sys.modules['jax'] = None; from tokwm_jax.cli.main import main; sys.exit(main())"
    result = python("-c", script, "report", write_run(tmp_path / "a"), write_run(tmp_path / "b"), "--json")
    assert result.returncode == 0 and len(json.loads(result.stdout)["runs"]) == 2


def test_a_new_arm_is_laid_over_published_ones_and_nothing_is_written_beside_them(tmp_path, capsys):
    mine = shutil.copytree(published.FOLDER / "probe" / "clear" / "seed0", tmp_path / "mine" / "seed0").parent
    with mock.patch("tokwm_jax.analysis.drawing.write", return_value={}):
        assert main(["report", "published:probe/tokwm", str(mine)]) == 0
    arms = {line.split(",")[0] for line in (mine / "report" / "figures.csv").read_text().splitlines()}
    assert arms >= {"tokwm", "mine"}
    assert main(["report", "published:prob"]) == 2 and "did you mean 'probe'" in capsys.readouterr().err
    assert main(["sweep", "minitar"]) == 2 and "did you mean 'minatar'" in capsys.readouterr().err
