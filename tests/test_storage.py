"""Replay, data sets, checkpoints and logs."""

import errno
import json
import os
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import COUNTING, same
from tokwm_jax.core import replay, streams
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.protocol.collect import collect_random
from tokwm_jax.runtime import checkpoint, compiling, files
from tokwm_jax.runtime.dataset import Dataset
from tokwm_jax.runtime.logs import Journal, MetricsLog
from tokwm_jax.runtime.tracking import Tracker


def numbered(start, stop, last=()):
    time = np.arange(start, stop)[None]
    return replay.Rows(time[..., None], time, time, time < 0, np.isin(time, last), time < 0)


def test_a_full_ring_drops_its_own_oldest_rows_only():
    store = replay.empty(2, 1, 5, 1)
    replay.add(store, 0, numbered(0, 2))
    for start in (0, 4):
        replay.add(store, 1, numbered(start, start + 4))
    rows = replay.windows(store, replay.Places(np.array([1, 1, 0]), np.zeros(3, int), np.array([7, 4, 1])), 4)
    assert rows.action.tolist() == [[4, 5, 6, 7], [3, 3, 3, 4], [0, 0, 0, 1]]
    assert rows.first.astype(int).tolist() == [[0, 0, 0, 0], [1, 1, 1, 0], [1, 1, 1, 0]]
    assert set(replay.uniform_places(store, np.ones(200, int), np.random.default_rng(0)).time) == {
        3,
        4,
        5,
        6,
        7,
    }


def test_games_share_a_batch_evenly():
    assert sorted(np.bincount(replay.balanced([0, 2, 3], 32, np.random.default_rng(0)))) == [0, 10, 11, 11]


def test_start_states_are_half_prioritised_and_never_an_episodes_end():
    store = replay.empty(2, 1, 4, 1)
    replay.add(store, 0, numbered(0, 2), 1000.0)
    replay.add(store, 1, numbered(0, 3))
    replay.add(store, 1, numbered(3, 6, last=[3]))
    replay.set_priority(store, replay.Places(np.array([1]), np.array([0]), np.array([5])), np.array([8.0]))
    places = replay.start_places(store, np.ones(20_000, int), 0.5, np.random.default_rng(0))
    shares = np.bincount(places.time) / 20_000
    assert_allclose(shares, [0, 0, 1 / 6 + 0.05, 0, 1 / 6 + 0.05, 1 / 6 + 0.4], atol=0.01)
    assert shares[3] == 0
    uniform = replay.start_places(store, np.ones(20_000, int), 0, np.random.default_rng(0))
    assert_allclose(np.bincount(uniform.time) / 20_000, [0, 0, 1 / 3, 0, 1 / 3, 1 / 3], atol=0.01)


@pytest.mark.parametrize(
    ("share", "expected"), [(0, [0, 2, 3]), (0.5, [0, 2, 2, 3]), (0.7, [0, *[2] * 5, 3])]
)
def test_the_current_game_has_at_least_its_share(share, expected):
    store = replay.empty(4, 1, 4, 1)
    for game in (2, 0, 3):
        replay.add(store, game, numbered(0, 2))
        assert game != 2 or replay.favouring(store, 2, share).tolist() == [2]
    assert replay.favouring(store, 2, share).tolist() == expected


@pytest.fixture
def counted(tmp_path):
    collect_random(COUNTING, EnvOptions(2, 0, 0, 99, False), 120, tmp_path / "data", np.random.default_rng(0))
    return Dataset(tmp_path / "data")


def test_a_data_set_keeps_each_environments_rows_in_order(counted):
    rows, count = counted.rows, counted.frames(np.arange(120))[:, 0, 0, 0].astype(int)
    assert count.tolist() == [0, 1, 2, 3] * 15 + [0, 1, 2, 3, 4, 5] * 10
    assert counted.frames(np.array([65, 1, 3]))[:, 0, 0, 0].tolist() == [5, 1, 3]  # fewer than the threads
    pair = ~rows["first"][1:]
    assert_array_equal(rows["reward"][1:][pair], (100 * count + rows["action"])[:-1][pair])
    assert counted.earlier(np.array([4, 5])).tolist() == [4, 4]


@pytest.mark.parametrize(("share", "fewest", "most"), [(0.001, 4, 6), (0.25, 30, 35), (0.999, 114, 116)])
def test_the_split_is_by_whole_episodes(counted, share, fewest, most):
    training, validation = counted.split(share, np.random.default_rng(0))
    episode = np.cumsum(counted.rows["first"])
    assert not set(episode[training]) & set(episode[validation])
    assert len(training) + len(validation) == 120 and fewest <= len(validation) <= most


def test_a_cut_data_set_is_named(counted):
    (counted.folder / "frames.bin").write_bytes(b"short")
    with pytest.raises(InputError, match="damaged"):
        Dataset(counted.folder).frames(np.array([50]))


def test_nearby_seeds_share_no_emulator_stream():
    seeds = np.sort(
        [streams.env_seed(seed, purpose, 0) for seed in range(20) for purpose in ("training", "evaluation")]
    )
    assert np.diff(seeds).min() > 1000 and seeds.max() < 2**30


def tree(value):
    return {
        "weights": {"kernel": np.full((2, 3), value, "f")},
        "count": np.array([value], np.int64),
        "on": np.array(True),
    }


@pytest.fixture
def saved(tmp_path):
    checkpoints = checkpoint.Checkpoints(tmp_path / "saves")
    assert checkpoints.latest() is None
    for step in (1, 2, 3):
        checkpoints.save(tree(step), {"step": step})
    return checkpoints


def test_the_two_newest_checkpoints_are_kept_and_can_move(saved, tmp_path):
    assert sorted(path.name for path in saved.folder.iterdir()) == ["000002", "000003"]
    stored = checkpoint.Checkpoints(saved.folder.rename(tmp_path / "déplacé là")).latest()
    assert stored.facts == {"step": 3} and same(checkpoint.fill(tree(0), stored.arrays), tree(3))


@pytest.mark.parametrize("pattern", ["manifest.json", "facts.json", "arrays/**/d/*", "arrays/_METADATA"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(saved, pattern):
    for path in (saved.folder / "000003").glob(pattern):
        path.write_bytes(path.read_bytes()[:10])
    assert saved.latest().facts == {"step": 2}
    saved.save(tree(4), {"step": 4})
    assert [checkpoint.read(path).facts["step"] for path in sorted(saved.folder.iterdir())] == [2, 4]


def test_with_no_whole_checkpoint_nothing_is_deleted(saved):
    for path in saved.folder.glob("*/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"files": {"arrays/_METADATA": "0"}}))
    with pytest.raises(RunError, match="no checkpoint"):
        saved.latest()
    assert len(list(saved.folder.iterdir())) == 2


def test_a_failed_save_keeps_the_earlier_checkpoints(saved, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_json", full)
    with pytest.raises(OSError, match="No space"):
        saved.save(tree(4), {"step": 4})
    assert sorted(path.name for path in saved.folder.iterdir()) == ["000002", "000003"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_tensorstores_word_for_a_full_disk_is_understood(code, saved, monkeypatch):
    def full(*arguments):
        raise ValueError(f"RESOURCE_EXHAUSTED: Failed writing [OS error {code}: {os.strerror(code)}]")

    monkeypatch.setattr(checkpoint.ocp.Checkpointer, "save", full)
    with pytest.raises(OSError) as raised:
        saved.save(tree(4), {})
    assert raised.value.errno == code


def test_a_passing_read_error_is_not_taken_for_damage(saved, monkeypatch):
    def stale(*given, **named):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(type(saved.folder), "open", stale)
    with pytest.raises(OSError, match="Stale"):
        saved.latest()
    assert len(list(saved.folder.iterdir())) == 2


@pytest.mark.parametrize("name", ["a b", "é", "a#b?c%20", "x:y", "{*}", "a [1]", "a\\b", "caf\udce9"])
def test_a_path_either_holds_checkpoints_or_is_refused(name, tmp_path):
    if name in ("a [1]", "a\\b", "caf\udce9"):
        with pytest.raises(InputError, match="cannot be stored"):
            checkpoint.check_path(tmp_path / name)
    else:
        checkpoint.check_path(tmp_path / name)
        checkpoint.write(tmp_path / name, tree(1), {})
        assert same(checkpoint.read(tmp_path / name).arrays, tree(1))


def test_a_checkpoint_of_other_shapes_is_refused_by_name(saved):
    arrays = saved.latest().arrays
    with pytest.raises(InputError, match=r"weights/kernel is \(2, 3\), not \(4,\)"):
        checkpoint.fill({"weights": {"kernel": np.zeros(4)}}, arrays)
    with pytest.raises(InputError, match="bias is missing"):
        checkpoint.fill({"bias": np.zeros(4)}, arrays)


def test_a_newer_format_is_refused_and_not_taken_for_damage(saved):
    path = saved.folder / "000003" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": files.FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade"):
        saved.latest()
    assert path.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_journal_winds_back_to_its_saved_rows_even_after_a_trip_through_windows(encoding, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes('{"a": 1}\r\n{"a": 2}\r\n{"a": 3}\r\n{"a'.encode(encoding))
    Journal(path, 2).write({"a": 4})
    assert path.read_bytes() == b'{"a": 1}\n{"a": 2}\n{"a": 4}\n'


def test_metrics_are_averaged_and_a_broken_loss_is_named(tmp_path):
    log = MetricsLog(tmp_path, "train")
    log.add({"loss": 1.0}, 1)
    log.add({"loss": 2.0}, 2)
    log.add({"loss": 1.0, "reward_loss": np.nan, "entropy": np.inf}, 3)
    with pytest.raises(RunError, match=r"^reward_loss not finite at step 3"):
        log.state()  # which a save asks for first
    log.write(2, game="Hero")
    log.close()
    assert json.loads(log.journal.path.read_text()) == {"step": 2, "game": "Hero", "loss": 1.5}
    assert b"loss" in next((tmp_path / "tensorboard" / "train").iterdir()).read_bytes()


def test_after_a_kill_tensorboard_shows_each_scalar_once(tmp_path, monkeypatch):
    shown = []

    def event(log, step, summary=None, session_log=None):
        """TensorBoard's rule: a start hides all from its step on."""
        if session_log:
            shown[:] = [entry for entry in shown if entry[0] < step]
        shown.extend((step, value.tag) for value in (summary.value if summary else ()))

    monkeypatch.setattr(MetricsLog, "_event", event)
    log = MetricsLog(tmp_path, "train")
    log.plot({"loss": 1}, 4)
    log.plot({"loss": 1}, 8)
    saved = json.loads(json.dumps(log.state()))
    log.plot({"evaluation": 1}, 8)
    MetricsLog(tmp_path, "train", saved, 8).plot({"evaluation": 1}, 8)
    assert shown == [(4, "loss"), (8, "loss"), (8, "evaluation")]


def test_a_checkpoint_does_not_name_its_path(tmp_path):
    checkpoint.write(tmp_path / "saved", {"a": np.ones(2)}, {})
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and bytes(tmp_path) in file.read_bytes()
    ]
    assert checkpoint.read(tmp_path / "saved").arrays["a"].tolist() == [1, 1]


def test_a_compilation_is_announced_only_while_it_lasts(monkeypatch):
    monkeypatch.setattr(compiling.threading, "Timer", timer := Mock())
    with compiling.announced():
        jax.jit(lambda x: x + 17)(np.float32(1))
        assert [call[0] for call in timer.mock_calls] == ["", "().start", "().cancel"]
    jax.jit(lambda x: x + 18)(np.float32(1))
    assert timer.call_count == 1


@pytest.mark.slow
def test_weights_and_biases_goes_on_in_the_same_run(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CACHE_DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    for step in 8, 16:
        log = MetricsLog(tmp_path, "metrics")
        log.tracker = Tracker("Mine", tmp_path, {"seed": 3})
        log.plot({f"loss_at_{step}": 0.5}, step)
        log.close()
    stored = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in stored}) == 1 and b"loss_at_16" in b"".join(
        map(Path.read_bytes, stored)
    )
