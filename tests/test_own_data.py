"""Episodes out through `evaluate --record`, and in through `pretrain --data`."""

import dataclasses
import io
import json
import zipfile

import gymnasium
import numpy as np
import pytest

from tests.helpers import COUNTING, tiny
from tokwm_jax.cli.main import main
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import FRAME_SHAPE, EnvOptions
from tokwm_jax.envs import games, minatar
from tokwm_jax.envs.recorded import Painter
from tokwm_jax.protocol import episodes
from tokwm_jax.runs import own_data, workdir
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime.dataset import Dataset

GOOD = {
    "frames": np.tile(np.uint8([[0, 9, 0], [50, 9, 0], [100, 9, 0]])[:, None, None], (1, 84, 84, 1)),
    "actions": np.array([2, 1]),
    "rewards": np.array([0.5, -2]),
    "terminations": np.array([False, True]),
}


def assert_stored_twice(path, tmp_path):
    game = games.load("probe:catch")
    own_data.store(tiny(games=game.name, pretrain__data=path), game, tmp_path / "stored")
    data = Dataset(tmp_path / "stored")
    assert data.frames(np.arange(6))[:, 83, 83].tolist() == [[0, 9, 0], [50, 9, 0], [100, 9, 0]] * 2
    assert data.rows["action"][:2].tolist() == np.flatnonzero(game.legal)[[2, 1]].tolist()
    rows = data.rows[["reward", "first", "last", "terminal"]].tolist()
    assert rows == [(0, 1, 0, 0), (0.5, 0, 0, 0), (-2, 0, 1, 1)] * 2


def test_files_become_rows_by_the_rollout_convention(tmp_path):
    (folder := tmp_path / "Mine" / "deeper").mkdir(parents=True)
    np.savez(folder / "a.npz", **GOOD)
    np.savez_compressed(folder.parent / "b.npz", **GOOD, game="Probe:Catch")
    (folder / "._a.npz").write_text("macOS")
    (folder / ".ipynb_checkpoints").mkdir()
    np.savez(folder / ".ipynb_checkpoints" / "a.npz", **GOOD)
    (folder / "loop").symlink_to(folder.parent)
    folder.rename(tmp_path / "elsewhere")
    folder.symlink_to(tmp_path / "elsewhere")
    assert_stored_twice(folder.parent, tmp_path)


@pytest.fixture
def minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    buffer = minari.data_collector.EpisodeBuffer(None, None, None, *GOOD.values(), truncations=[False] * 2)
    spaces = {
        "observation_space": gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8),
        "action_space": gymnasium.spaces.Discrete(3),
    }
    minari.create_dataset_from_buffers("mine-v0", [buffer] * 2, **spaces, jpeg_encoding=False)
    return tmp_path / "mine-v0"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_gives_the_same_rows(minari_dataset, tmp_path):
    assert_stored_twice(minari_dataset, tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_that_declares_94_gigabytes_is_refused_unread(minari_dataset):
    h5py = pytest.importorskip("h5py")
    with h5py.File(minari_dataset / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1/observations"]
        file.create_dataset("episode_1/observations", (94 * 10**9,), np.uint8, chunks=True)
    with pytest.raises(InputError, match="episode_1/observations declares 94 GB"):
        next(episodes.read(minari_dataset))


def test_a_recording_holds_each_episode_as_it_was_played(tmp_path):
    env = episodes.Recorder(COUNTING.make(EnvOptions(2, 0, 0, 99, False)), COUNTING, tmp_path, "minimal")
    env.reset()
    for ids in [[0, 1]] * 3 + [[1]] * 2:
        env.step(np.array(ids) + 4, np.array(ids))
    ended, cut = (found.episode for found in episodes.read(tmp_path))
    assert ended.frames[:, 0, 0, 0].tolist() == [0, 1, 2, 3] and ended.rewards.tolist() == [4, 104, 204]
    assert (
        ended.terminations.tolist() == [0, 0, 1]
        and cut.actions.tolist() == [5] * 5
        and not cut.terminations.any()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "it has no rewards"),
        ({"rewards": np.array([{}, {}])}, "allow_pickle=False"),
        ({"rewards": np.array([0, np.nan])}, "rewards must be finite"),
        ({"actions": np.array([0, 1, 2])}, "actions must be 2 numbers"),
        ({"actions": np.array([0, 9])}, "whole numbers from 0 to"),
        ({"terminations": np.ones(2)}, "goes on after a termination"),
        ({"frames": GOOD["frames"] / 255}, "must be uint8"),
        ({"frames": GOOD["frames"][..., 0]}, "grey or stacked"),
        ({"frames": GOOD["frames"][:, None, ..., 0].repeat(4, 1)}, "grey or stacked"),
        ({"frames": GOOD["frames"][:, None].repeat(4, 1)}, "grey or stacked"),
        ({"frames": GOOD["frames"][..., [0, 0, 0]]}, "frames are grey, and probe:catch is seen in colour"),
        ({"frames": GOOD["frames"][:, :20]}, "own screen nor [84, 84, 3]"),
        (
            {"frames": np.tile(np.uint8([[0, 1, 2], [1, 2, 3], [2, 3, 4]])[..., None, None], (84, 84))},
            "are grey",
        ),
        ({"truncations": np.array([True, False])}, "goes on after a time limit"),
        ({"game": "Krull"}, "it is of Krull"),
        ({"format": 99}, "upgrade"),
        (b"PK\x03\x04 cut short", "cannot be read"),
    ],
)
def test_a_broken_file_is_named_before_any_work(changes, message, tmp_path, capsys):
    np.savez(tmp_path / "a.npz", **GOOD)
    if isinstance(changes, bytes):
        (tmp_path / "b.npz").write_bytes(changes)
    else:
        np.savez(tmp_path / "b.npz", **{key: x for key, x in (GOOD | changes).items() if x is not None})
    given = [
        "--config=smoke",
        "--config.games=probe:catch",
        f"--data={tmp_path}",
        f"--workdir={tmp_path / 'w'}",
    ]
    assert main(["pretrain", *given]) == 2
    error = capsys.readouterr().err
    assert "b.npz" in error and message in error and not (tmp_path / "w").exists()


def test_a_file_that_declares_94_gigabytes_is_refused_unread(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (94 * 10**9,)}
    )
    np.savez(tmp_path / "a.npz", **{name: x for name, x in GOOD.items() if name != "frames"})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("frames.npy", header.getvalue())
    with pytest.raises(InputError, match=r"frames\.npy declares 94 GB"):
        list(episodes.read(tmp_path))


@pytest.mark.parametrize("layout", ["channels last", "channels first", "alpha"])
def test_the_consoles_screens_are_shrunk_as_the_live_game_is(layout):
    import envpool

    def screens(**size):
        pool = envpool.make_gymnasium(
            "MsPacman-v5", num_envs=1, seed=0, stack_num=1, gray_scale=False, **size
        )
        pool.reset()
        return np.concatenate([pool.step(np.array([3], np.int32))[0] for _ in range(8)])

    whole = screens(img_height=210, img_width=160)
    last = np.moveaxis(whole, 1, 3)
    given = {"channels last": last, "channels first": whole, "alpha": np.insert(last, 3, 255, 3)}[layout]
    drawn = Painter("MsPacman", "auto", FRAME_SHAPE).frames(given, drawn=False)
    assert np.abs(drawn.astype(int) - np.moveaxis(screens(), 1, 3)).max() <= 1


class Shown(gymnasium.Env):
    """Shows one observation of its space, and the same again."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space
        space.seed(0)
        self.observation = space.sample()

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


SPACES = {
    "Floats": gymnasium.spaces.Box(-1, 1, (12, 12, 3)),
    "Planes": gymnasium.spaces.Box(0, 1, (10, 10, 5), bool),
    "Stack": gymnasium.spaces.Box(0, 255, (4, 16, 16), np.uint8),
    "Dim": gymnasium.spaces.Box(0, 15, (84, 84, 3), np.uint8),
    "Parts": gymnasium.spaces.Dict(view=gymnasium.spaces.Box(0, 9, (7, 7, 3), np.uint8)),
}


@pytest.mark.parametrize("name", SPACES)
def test_a_gymnasium_games_observations_are_drawn_as_they_are_live(name):
    gymnasium.register(f"Shown{name}-v0", lambda: Shown(SPACES[name]))
    game, observation = f"gym:Shown{name}-v0", Shown(SPACES[name]).observation
    live = games.load(game).make(EnvOptions(1, 0, 0, 9, False)).reset().frame
    recorded, painter = (
        observation["view"] if name == "Parts" else observation,
        Painter(game, "auto", games.frame_shape([game])),
    )
    assert (painter.frames(recorded[None], drawn=False) == live).all()
    assert (painter.frames(live, drawn=True) == live).all()


def test_a_game_that_is_seen_by_its_rendering_takes_renderings_and_nothing_else():
    painter, screen = (
        Painter("gym:CartPole-v1", "auto", FRAME_SHAPE),
        np.full((2, 400, 600, 4), (10, 20, 30, 255), np.uint8),
    )
    assert painter.frames(screen, drawn=False)[:, 0, 0].tolist() == [[10, 20, 30]] * 2
    with pytest.raises(InputError, match="the agent sees its rendering"):
        painter.frames(screen[:, :7, :7, :3], drawn=False)


@pytest.mark.parametrize("stamp, ids", [({}, [4, 3]), ({"format": 2}, [4, 3]), ({"format": 1}, [3, 4])])
def test_minatars_own_planes_and_action_numbers_are_read_and_so_are_our_old_recordings(stamp, ids, tmp_path):
    """MinAtar's Breakout has left before right. Format 1 had ALE's order, in which RIGHT is 3 and LEFT 4."""
    game, planes = games.load("minatar:breakout"), np.random.default_rng(0).random((3, 10, 10, 4)) < 0.2
    frames = minatar.paint(planes) if stamp else planes
    np.savez(tmp_path / "a.npz", **GOOD | {"frames": frames, "actions": np.array([1, 2])}, **stamp)
    own_data.store(tiny(games=game.name, pretrain__data=tmp_path), game, tmp_path / "stored")
    data = Dataset(tmp_path / "stored")
    assert (
        data.rows["action"][:2].tolist() == ids and (data.frames(np.arange(3)) == minatar.paint(planes)).all()
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "made, options, message",
    [
        ("ALE/SpaceInvaders-v5", {}, None),
        ("ALE/Pong-v5", {}, "it is of Pong, which is not among SpaceInvaders"),
        ("SpaceInvadersNoFrameskip-v4", {}, "its frame skip is 1"),
        ("ALE/SpaceInvaders-v5", {"full_action_space": True}, "played with 18 actions"),
        ("ALE/SpaceInvaders-v5", {"mode": 1}, "it is of SpaceInvaders:mode=1"),
    ],
)
def test_a_minari_dataset_must_be_of_the_same_game_and_protocol(
    made, options, message, tmp_path, monkeypatch
):
    minari, warnings = pytest.importorskip("minari"), []
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(own_data.log, "warning", lambda text, *parts: warnings.append(text % parts))
    game = minari.DataCollector(gymnasium.make(f"ale_py:{made}", max_episode_steps=2, **options))
    for seed in range(2):
        game.reset(seed=seed)
        game.step(0)
        game.step(1)
    game.create_dataset("mine-v0")
    config = tiny(games="SpaceInvaders", pretrain__data=tmp_path / "mine-v0")
    if message:
        with pytest.raises(InputError, match=message):
            own_data.check(config)
        return
    assert own_data.check(config).pretrain.steps_per_game == 6  # what a dry run counts
    assert len(warnings) == 1 and "jpeg_encoding=False" in warnings[0]
    with pytest.raises(InputError, match=r"JPEG.*tracks needs them exact.*jpeg_encoding=False"):
        own_data.check(
            tiny(games="SpaceInvaders", tokenizer__kind="tracks", pretrain__data=tmp_path / "mine-v0")
        )
    path = tmp_path / "mine-v0" / "data" / "metadata.json"
    path.write_text(
        json.dumps({k: x for k, x in json.loads(path.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(InputError, match="would run its environment's code"):
        own_data.check(config)


def test_a_run_stores_no_absolute_path_and_still_knows_its_own_data(tmp_path):
    def settings(path):
        return dataclasses.asdict(tiny(pretrain__data=path))

    workdir.claim(tmp_path / "run", settings(tmp_path / "a" / "episodes"))
    assert str(tmp_path) not in (tmp_path / "run" / "config.json").read_text()
    workdir.check(tmp_path / "run", settings(tmp_path / "a" / "episodes"))
    with pytest.raises(InputError, match=r"pretrain\.data is"):
        workdir.check(tmp_path / "run", settings(tmp_path / "b" / "episodes"))
    with pytest.raises(InputError, match=r"give --config\.pretrain\.data again"):
        own_data.check(resolve(str(tmp_path / "run" / "config.json")))
