"""What a report must not get wrong, or leave out, in silence."""

import csv
import dataclasses
import json
import shutil

import pytest

from tests.helpers import ROOT
from tests.test_comparison import compared, write_arm
from tests.test_report import RETURNS, between, write_run
from tokwm_jax import forgetting_and_transfer
from tokwm_jax.analysis import cora, runs
from tokwm_jax.cli.main import main
from tokwm_jax.runs.config import resolve
from tokwm_jax.runs.presets import PRESETS


def write_seeds(folder, *returns, **config):
    folder.mkdir(parents=True)
    return [write_run(folder / f"seed{seed}", own, seed=seed, **config) for seed, own in enumerate(returns)]


def delete(run, **wanted):
    path = run / "evaluations.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not wanted.items() <= json.loads(line).items()))


def warned(found, *phrases):
    return any(all(phrase in warning for phrase in phrases) for warning in found["warnings"])


def records(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("step", [0, 10, 20])
def test_a_seed_with_a_hole_is_named_and_left_out(step, tmp_path, capsys):
    holed = write_arm(tmp_path / "tokwm")[0]
    delete(holed, step=step, game="probe:catch")
    found, hole = compared(capsys, tmp_path), f"probe:catch (task-aware) at step {step}"
    figures = found["arms"]["tokwm"]["modes"]["aware"]
    assert warned(found, "seed0 lacks", hole, "left out") and found["arms"]["tokwm"]["seeds"] == [1]
    assert [figures[name]["mean"] for name in ("just_trained", "final", "forgetting")] == [0.9, 0.85, 0.125]
    assert warned(compared(capsys, holed), hole)


def test_a_hole_that_every_run_has_is_named_and_costs_no_run(tmp_path, capsys):
    for run in write_arm(tmp_path / "tokwm"):
        delete(run, step=0)
    found = compared(capsys, tmp_path)
    assert found["arms"]["tokwm"]["modes"]["aware"]["forgetting"]["mean"] == 0.3125
    assert warned(found, "seed1 lacks", "at step 0")


def test_a_hole_in_the_only_seed_of_an_arm_is_not_compared_with_whole_arms(tmp_path, capsys):
    write_arm(tmp_path / "tokwm")
    delete(write_arm(tmp_path / "ewc", [0])[0], step=10, game="probe:catch")
    assert compared(capsys, tmp_path)["arms"]["ewc"]["modes"] == {}


def test_the_odd_seed_is_left_out_even_if_it_comes_first(tmp_path, capsys):
    odd = write_seeds(tmp_path / "a", *[{"A": [0, 1]}] * 3)[0]
    write_run(odd, {"A": [0, 1, 2]}, cycles=2)
    found = compared(capsys, tmp_path)
    assert found["arms"]["a"]["seeds"] == [1, 2] and warned(found, "seed0 has other games, cycles or modes")


def test_each_point_of_a_curve_has_the_same_seeds(tmp_path, capsys):
    first, _, unfinished = write_seeds(tmp_path / "a", {"A": [0, 2]}, {"A": [2, 6]}, {"A": [100]})
    write_run(first, {"A": [0, 2]}, extra=[between("A", 50) | {"step": 5, "tasks_done": 0}])
    assert main(["report", str(tmp_path)]) == 0
    points = [(row["step"], row["mean"], row["seeds"]) for row in records(tmp_path / "report" / "curves.csv")]
    assert points == [("0", "1.0", "2"), ("10", "4.0", "2")]
    warnings = capsys.readouterr().err
    assert "seed1 lacks the evaluation of A (task-aware) at step 5" in warnings
    assert f"{unfinished} is unfinished" in warnings


def test_a_game_that_one_seed_never_scores_on_is_left_out_of_every_seeds_f(tmp_path, capsys):
    write_seeds(tmp_path / "a", RETURNS, RETURNS | {"A": [0] * 4})
    found = compared(capsys, tmp_path)
    # B's fall from 100 to 50 is all that both seeds have.
    assert found["arms"]["a"]["modes"]["aware"]["forgetting"] == {
        "mean": 0.5,
        "standard_error": 0,
        "seeds": 2,
        "interval": [0.5, 0.5],
    }
    assert warned(found, "A scores 0 throughout a run of a")


def test_a_game_on_which_all_tie_is_named_beside_the_table(tmp_path, capsys):
    write_seeds(tmp_path / "a", {"A": [0, 4, 4], "Hard": [-1] * 3})
    write_seeds(tmp_path / "b", {"A": [0, 1, 1], "Hard": [-1] * 3})
    found = compared(capsys, tmp_path)
    assert [arm["modes"]["aware"]["final"]["mean"] for arm in found["arms"].values()] == [1, 0.25]
    assert warned(found, "Hard ties at -1") and len(found["warnings"]) == 1
    assert main(["report", str(tmp_path)]) == 0
    assert "Hard ties at -1" in (tmp_path / "report" / "tables.tex").read_text()


def test_links_are_read_once_and_belong_where_they_stand(tmp_path, capsys):
    study, elsewhere = tmp_path / "study", write_arm(tmp_path / "scratch" / "job7")
    write_arm(study / "tokwm", [0])
    (study / "tokwm" / "seed1").symlink_to(elsewhere[1].rename(tmp_path / "scratch" / "output"))
    (study / "ewc").symlink_to(tmp_path / "scratch" / "job7")
    for name, target in {"best": "tokwm", "loop": ".", "up": "..", "gone": "nowhere", "self": "self"}.items():
        (study / name).symlink_to(target)
    found = compared(capsys, study)
    assert {name: arm["seeds"] for name, arm in found["arms"].items()} == {"ewc": [0], "tokwm": [0, 1]}
    assert warned(found, "gone is a link that leads nowhere") and warned(found, "best leads back to", "tokwm")


def test_a_run_without_its_config_is_named_and_its_other_hosts_are_no_runs(tmp_path, capsys):
    broken = write_arm(tmp_path / "tokwm")[1]
    shutil.copytree(tmp_path / "tokwm" / "seed0", broken / "hosts" / "1")
    (broken / "config.json").unlink()
    (tmp_path / "tokwm" / "seed2").mkdir()
    found = compared(capsys, tmp_path)
    assert len(found["runs"]) == 1 and all(warned(found, f"seed{n} has no config.json") for n in (1, 2))


@pytest.mark.parametrize(("evaluations", "blurred"), [(19, True), (20, False)])
def test_cora_warns_once_its_window_reaches_the_game_before(evaluations, blurred, tmp_path, capsys):
    rows = [
        between("A", step)
        | {"step": step, "tasks_done": step // evaluations, "boundary": step % evaluations == 0}
        for step in range(2 * evaluations + 1)
    ]
    write_run(tmp_path, {"A": []}, extra=rows, steps_per_game=evaluations, cycles=2)
    found = compared(capsys, tmp_path, "--cora")
    assert found["cora"] and warned(found, "spans whole games") == blurred
    assert compared(capsys, tmp_path)["warnings"] == []


def test_coras_smoothing_reads_each_row_once(tmp_path):
    class Counted(runs.Evaluation):
        @property
        def mean(self):
            reads.append(self.step)
            return self.returns[0]

    reads, rows = [], [Counted(step, 0, False, "A", "aware", [step]) for step in range(200)]
    smoothed = cora.smoothed(runs.RunLogs(tmp_path, {}, rows, None)).evaluations
    assert reads == list(range(200)) and smoothed[-1].returns == [(180 + 199) / 2]


@pytest.mark.parametrize("single", [True, False])
def test_every_output_says_that_it_is_smoothed_and_a_smoke_test(single, tmp_path, capsys):
    run = ROOT / "tests" / "stored" / "format1" / "clear"
    given = [run] if single else [run, run.with_name("vqvae")]
    found = compared(capsys, *given, "--cora")
    assert found["cora"] and found["smoke"]
    assert main(["report", *map(str, given), "--cora", "--out", str(tmp_path)]) == 0
    captions = [line for line in (tmp_path / "tables.tex").read_text().splitlines() if "caption" in line]
    texts = [capsys.readouterr().out, *((tmp_path / f"report.{end}").read_text() for end in ("txt", "html"))]
    assert len(captions) == 5 and all("CORA" in text and "smoke preset" in text for text in captions + texts)
    for name in ("figures", "curves", "forgetting"):
        assert {(row["convention"], row["smoke"]) for row in records(tmp_path / f"{name}.csv")} == {
            ("cora", "True")
        }


def test_only_smoke_runs_are_taken_for_them(tmp_path):
    def is_smoke(preset, **changes):
        return runs.RunLogs(tmp_path, dataclasses.asdict(resolve(preset, changes)), [], None).is_smoke

    assert [preset for preset in PRESETS if is_smoke(preset)] == ["smoke"]
    assert is_smoke("smoke", steps_per_game=128, agent="ewc") and not is_smoke("probe", steps_per_game=64)
    for name in ("vqvae", "sprites", "clear", "stopped"):
        assert runs.read(ROOT / "tests" / "stored" / "format1" / name).is_smoke


def test_each_cycle_by_hand(tmp_path, capsys):
    """Nothing is lost in the first cycle. In the second, catch falls by 8 of 10, and dodge by 2 of 8."""
    returns = {"probe:catch": [0, 5, 5, 10, 2], "probe:dodge": [0, 0, 4, 2, 8]}
    run = write_seeds(tmp_path / "a", returns, cycles=2)[0]
    first, second = compared(capsys, tmp_path)["arms"]["a"]["modes"]["aware"]["by_cycle"]
    names = ("just_trained", "final", "worst_drop", "forgetting")
    assert [first[name]["mean"] for name in names] == pytest.approx([0.45, 0.45, 0, 0])
    assert [second[name]["mean"] for name in names] == pytest.approx([0.9, 0.5, 0.8, 0.525])
    for folder, line in {tmp_path: "a 2 0.90 0.50 0.80 0.53", run: "task-aware 0.00 0.53 0.00"}.items():
        assert main(["report", str(folder)]) == 0
        assert line in [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    cells = records(run / "report" / "forgetting_cycle2.csv")
    assert [(row["game"], row["trained"], row["mean"]) for row in cells] == [
        ("probe:catch", "probe:dodge", "0.8"),
        ("probe:dodge", "probe:catch", "0.25"),
    ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_largest_returns_overflow_nowhere(tmp_path, capsys):
    most = 1e100
    seeds = [{"A": [0, sign * most, -sign * most], "probe:catch": [most] * 3} for sign in (1, 1, -1)]
    first = write_seeds(tmp_path / "a", *seeds, extra=[between("A", 0) | {"returns": [most, -most]}])[0]
    figures = compared(capsys, tmp_path)["arms"]["a"]["modes"]["aware"]
    assert figures["forgetting"].pop("interval") == pytest.approx([-5.070, 6.404], abs=1e-3)
    assert figures["forgetting"] == pytest.approx({"mean": 2 / 3, "standard_error": 4 / 3, "seeds": 3})
    assert figures["scores"]["A"]["just_trained"]["standard_error"] == pytest.approx(most / 3 * 2)
    assert figures["final_iqm"]["mean"] == pytest.approx(most / 20)  # of 0, 1 and twice a tenth of the most
    assert forgetting_and_transfer([[0, most, -most], [1, 1, 1]]).forgetting == 2
    for arguments in [tmp_path], [first], [tmp_path, "--cora"]:
        assert main(["report", *map(str, arguments)]) == 0
        assert "1.00e+100" in capsys.readouterr().out


@pytest.mark.parametrize("absurd", [1.1e100, -1e300, 10**400])
def test_an_absurd_return_is_refused(absurd, tmp_path, capsys):
    assert main(["report", str(write_run(tmp_path, extra=[between("A", absurd)]))]) == 2
    assert "line 1: returns must be a list of finite numbers" in capsys.readouterr().err
