"""`continual --from`, on the stored runs of release 0.1.0."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers import same
from tests.test_stored import LATER, STORED
from tokwm_jax.analysis import figure_data, metrics, runs
from tokwm_jax.cli.main import main
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import AgentState
from tokwm_jax.method import pretrained
from tokwm_jax.runs import growth, rows_by_game, saved
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint, files, shipped
from tokwm_jax.tokenizers import kinds

OLD, NEW = STORED / "vqvae", "probe:dodge"
UNREHEARSED = {"imagine.games": "current", "adapt.games": "current"}


def taken_over(name="latest", **changes):
    source = growth.read(OLD, name)
    config = resolve(str(OLD / "config.json"), {"games": NEW} | changes | source.settings())
    return source, config, source.past(config, pretrained.load(OLD, config))


@pytest.mark.slow
def test_weights_moments_and_replay_keep_their_games():
    (source, config, past), before = taken_over(replay_capacity=48), saved.load(OLD).params
    assert config.distinct_games == (*source.config.games, NEW) and past.facts["step"] == 128
    assert past.facts["weights_sha256"] == json.loads((OLD / "run.json").read_text())["weights_sha256"]
    after, store = past.state.params, past.state.host
    assert same(after.policy, before.policy) and after.scale.weight.tolist() == [*before.scale.weight, 0]

    arrays = checkpoint.named_arrays(past.state)
    for name in (name for name in source.arrays if "/conditioner/" in name and source.arrays[name].ndim):
        assert_array_equal(arrays[name][: len(source.arrays[name])], source.arrays[name])
    (ids,) = (x for name, x in arrays.items() if name.endswith("mu/conditioner/ids/embedding"))
    assert ids.any(1).tolist() == [True, True, False]

    assert store.written.tolist() == [24, 24, 0]  # the newest of 32 rows in each stream
    assert_array_equal(store.rows.action[:2], source.arrays["host/rows/action"][:, :, 8:])


def test_a_ring_that_has_wrapped_is_laid_out_oldest_first():
    old, new, written = np.array([[[3, 4, 2]]]), np.zeros((2, 1, 5), int), np.zeros(2, int)
    for target in new, written:
        rows_by_game._rewind(target, old, np.array([5]), new, old)
    assert new[0, 0].tolist() == [2, 3, 4, 0, 0] and written.tolist() == [3, 0]


@pytest.mark.slow
def test_a_named_checkpoint_gives_its_weights_and_the_history_up_to_it():
    source, config, past = taken_over("after_game_1", **UNREHEARSED)
    assert config.earlier.games == source.config.games[:1] and not past.state.host.written.any()
    assert same(past.state.params.policy, saved.load(OLD, "after_game_1").params.policy)
    assert {(row["step"], row["game"]) for row in past.evaluations} == {(0, source.config.games[0])}


@pytest.mark.slow
def test_a_run_grows_twice_and_the_report_spans_it_all(tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in OLD.rglob("*")}

    untouched, first, second = files(), tmp_path / "first", tmp_path / "second"
    grow = [
        "continual",
        f"--from={OLD}",
        f"--workdir={first}",
        f"--config.games={NEW}",
        "--config.steps_per_game=32",
    ]
    assert [main(grow) for _ in range(2)] == [0, 0] and files() == untouched
    assert main(["continual", f"--from={first}", f"--workdir={second}", "--config.games=probe:catch"]) == 0

    assert main(["report", str(second)]) == 0 and "192 in all" in (second / "report/report.txt").read_text()
    run, old = runs.read(second), runs.read(OLD)
    assert run.games == [*old.games, NEW, "probe:catch"] and run.boundaries == [0, 64, 128, 160, 192]
    assert run.finished and not run.holes and len(run.select(NEW, "random")) == 1
    assert [row for row in run.evaluations if row.step < 128] == [x for x in old.evaluations if x.step < 128]
    assert [point.games_trained for point in figure_data.curve([run], NEW)] == [2, 3, 4]
    assert [row.step for row in run.evaluations if row.mode == "blindfolded"] == [64, 128, 160, 192]
    forgetting = metrics.summarise(run)["modes"]["aware"]["returns"]
    assert None not in forgetting[0] and forgetting[2][:2] == [None, None]
    assert (
        saved.load(second).step == 192
        and json.loads((second / "run.json").read_text())["from"]["step"] == 160
    )


@pytest.mark.slow
def test_a_baseline_takes_over_all_that_it_stored():
    source = growth.read(STORED / "clear", "latest")
    past = source.past(resolve(str(STORED / "clear" / "config.json"), source.settings()), None)
    assert same(checkpoint.named_arrays(past.state), source.arrays)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([f"--from={OLD}", f"--workdir={OLD / 'more'}"], "only reads"),
        ([f"--from={OLD}", "--config.policy.heads=1"], "does not fit: policy.heads"),
        ([f"--from={OLD}", "--config.env.count=4"], "keep env.count"),
        ([f"--from={OLD}", "--checkpoint=after_game_3"], "unknown checkpoint"),
        ([f"--from={STORED / 'sprites'}", "--config.games=Hero"], "knows only the games"),
        ([f"--from={STORED / 'clear'}", "--config.steps_per_game=128"], "host/reservoir"),
        ([f"--from={OLD}", "--config.evaluation.max_steps=5"], "evaluation.max_steps is 100 there and 5"),
        ([f"--from={OLD}", "--config.env.sticky=0"], "env.sticky is 0.25 there"),
        ([f"--from={OLD}", "--config.conditioner.id_dropout=1"], "could not be set beside"),
        ([f"--from={OLD}", "--checkpoint=after_game_1"], "would not be rehearsed"),
        ([f"--from={STORED / 'clear'}", "--config.steps_per_game=1e12"], "at most 1000000000"),
        ([f"--from={STORED / 'clear'}", "--config.steps_per_game=1e9"], "the run needs about"),
        (["--config=smoke", "--config.earlier.steps=64"], "give that as --from"),
        (["--config=smoke", "--checkpoint=best"], "goes with --from"),
    ],
)
def test_what_cannot_grow_claims_no_folder(flags, message, tmp_path, capsys):
    assert main(["continual", f"--workdir={tmp_path / 'new'}", *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "new").exists()


@pytest.mark.parametrize("agent", ["ewc", "online_ewc", "progress_compress", "clear"])
def test_a_baseline_that_protects_old_games_does_not_grow_from_weights_alone(agent, tmp_path):
    config = resolve("smoke", {"agent": agent})
    with pytest.raises(InputError, match="would not protect the earlier games"):
        growth.Source(OLD, "best", config, 64, {}, whole=False).check(config, tmp_path, None)


def random_run(folder, *flags):
    quiet = ["--config=smoke", "--config.agent=random", "--config.games=probe:catch"]
    return main(["continual", f"--workdir={folder}", *quiet, *flags])


def test_a_second_source_is_refused_and_runs_grown_from_one_are_one_seed(tmp_path, capsys):
    assert [random_run(tmp_path / f"root{seed}", f"--config.seed={seed}") for seed in (0, 1)] == [0, 0]
    for seed, root in enumerate([0, 0, 1]):
        grow = f"--from={tmp_path / f'root{root}'}", f"--config.seed={seed}", f"--config.games={NEW}"
        assert random_run(tmp_path / "arm" / f"seed{seed}", *grow) == 0
    other = f"--from={tmp_path / 'root1'}", f"--config.games={NEW}"
    assert (
        random_run(tmp_path / "arm" / "seed0", *other) == 2 and "did not grow from" in capsys.readouterr().err
    )

    assert main(["report", str(tmp_path / "arm"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    first, second, third = (run["scores"][NEW]["final"]["mean"] for run in report["runs"])
    final = report["arms"]["arm"]["modes"]["agnostic"]["scores"][NEW]["final"]
    assert final["seeds"] == 2 and final["mean"] == pytest.approx(((first + second) / 2 + third) / 2)
    assert "2 runs of arm grew from one run" in str(report["warnings"])


def test_a_new_game_is_refused_once_the_patch_codes_have_run_out():
    config = resolve("quick", {"earlier.games": "minatar:breakout", "games": "minatar:asterix"})
    weights = kinds.make(config).init(None, 1) | {"fitted": np.int32(24)}  # of 64, so each game has 20
    assert growth._make_known(config, weights | {"used": np.int32(44)}, config.games)["used"] == 44
    with pytest.raises(InputError, match="minatar:asterix could not be seen"):
        growth._make_known(config, weights | {"used": np.int32(45)}, config.games)


def facts_with_alien(folder):
    source = growth.read(folder, "latest")
    changes = {"games": "Alien", "pretrain.steps_per_game": 320} | source.settings()
    config = resolve(str(source.folder / "config.json"), changes)
    return source.past(config, pretrained.load(source.folder, config)).facts


@pytest.mark.slow
def test_the_random_play_that_fits_tracks_to_a_new_game_is_charged_and_planned(tmp_path, capsys):
    """The stored run has lost its pretrained model, so it is given another."""
    old = shutil.copytree(LATER / "per_game", tmp_path / "old")
    assert main(["pretrain", f"--config={old / 'config.json'}", f"--workdir={tmp_path / 'other'}"]) == 0
    config = resolve(str(old / "config.json"))
    model = pretrained.load(tmp_path / "other", config)
    pretrained.save(old, model, config)
    provenance = files.read_json(old / "provenance.json")
    files.write_json(old / "provenance.json", provenance | {"pretrained": pretrained.origin(model)})

    facts = facts_with_alien(old)
    assert facts["random_steps"] == 320 and not facts["half"]
    assert runs.read(old)._replace(grown=facts).offline_steps == 512 + 320

    too_much = ["--config.games=Alien", "--config.pretrain.steps_per_game=1e9"]
    assert main(["continual", f"--from={old}", f"--workdir={tmp_path / 'new'}", *too_much]) == 2
    assert "needs about" in capsys.readouterr().err


@pytest.mark.slow
def test_objects_need_no_random_play_of_a_new_game_and_a_halved_source_is_recorded():
    facts = facts_with_alien(shipped.FOLDER / "atari")
    assert facts["random_steps"] == 0 and facts["half"]


def test_an_agent_of_ones_own_does_not_lose_its_other_state_in_silence():
    config = resolve("smoke", {"agent": "examples.table_agent:make"})
    source = growth.Source(OLD, "best", config, 64, {"params": np.ones(2)}, whole=False)
    assert source._inherit(config, AgentState(np.zeros(2), (), ())).params.tolist() == [1, 1]
    with pytest.raises(InputError, match="also has `training` or `host` state"):
        source._inherit(config, AgentState(np.zeros(2), (), np.zeros(3)))
