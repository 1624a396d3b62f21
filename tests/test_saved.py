"""What can be done with a saved run: the API, `evaluate` and `play`.

The run has sprite tokens, mixes three kinds of game, and was pretrained on more games than it played.
"""

import gc
import json
import re
import shutil
import subprocess

import gymnasium
import imageio_ffmpeg
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

import tokwm_jax
from tests.helpers import ROOT, assembled, random_play
from tokwm_jax.cli.main import main
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games
from tokwm_jax.method import imagination
from tokwm_jax.method.simulator import Simulator
from tokwm_jax.runs import saved
from tokwm_jax.viewer import video, window
from tokwm_jax.viewer.session import Session

pytestmark = pytest.mark.slow

OWN = "gym:tests.gym_games:Tests/Grey-v0"
SETTINGS = {
    "games": f"probe:catch,{OWN},SpaceInvaders",
    "pretrain.games": f"probe:dodge,probe:catch,{OWN},SpaceInvaders",
    "steps_per_game": 32,
    "evaluation.max_steps": 30,
    "tokenizer.kind": "tracks",
    "imagine.siblings": 2,
    "imagine.prioritised": 0,
    "imagine.real.batch": 2,
    "imagine.per_game": True,
    "current_share": 0.5,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place, overrides = (
        tmp_path_factory.mktemp("saved"),
        [f"--config.{key}={x}" for key, x in SETTINGS.items()],
    )
    assert main(["continual", "--config=smoke", f"--workdir={place / 'run'}", *overrides]) == 0
    shutil.rmtree(place / "run" / "pretrain")  # the run's own checkpoints must do
    return (place / "run").rename(place / "moved")


@pytest.fixture(scope="module")
def run(folder):
    return tokwm_jax.load_run(str(folder), trust_code=True)


def catching(steps):
    env = games.load("probe:catch").make(EnvOptions(1, 0, 0, 99, False))
    return np.concatenate([env.reset().frame, *(env.step(np.array([3])).frame for _ in range(steps - 1))])


def test_the_public_names_are_these_and_no_others():
    assert all(getattr(tokwm_jax, name) for name in tokwm_jax.__all__) and not hasattr(tokwm_jax, "Simulator")
    page = "".join((ROOT / "docs" / name).read_text() for name in ("extending.md", "functions.md"))
    assert [name for name in tokwm_jax.__all__ if not re.search(rf"[`(]{name}\b", page)] == []


def test_the_manuals_example_runs(folder):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)[0]
    names = {}
    own = f"{str(folder)!r}, trust_code=True"  # this run has a game from a module of the tests
    exec(code.replace('"runs/quick"', own).replace("minatar:breakout", "SpaceInvaders"), names)
    assert names["dream"].frames.shape == (15, 84, 84, 3)


def test_tokenize_and_decode_keep_leading_axes(run):
    frames = catching(6).reshape(2, 3, 84, 84, 3)
    tokens = run.tokenize(frames)
    assert tokens.shape == (2, 3, 31) and (run.tokenize(frames[1, 2]) == tokens[1, 2]).all()
    assert run.decode(tokens).shape == frames.shape and run.decode(tokens[0, 0])[83, 83].tolist() == [
        0,
        0,
        96,
    ]


def test_imagine_is_the_imagination_that_training_uses(run, folder):
    """From the same real frames and random numbers, step by step and as one scan."""

    frames, loaded = catching(2), saved.load(folder, trust_code=True)
    found = run.imagine("probe:catch", frames, [1], horizon=5, seed=3)
    start = random_play(loaded.agent.networks, 1, 2)._replace(game=np.array([0]), known=np.array([True]))
    start.rows.tokens[0], start.rows.first[0], start.rows.action[0, 0] = run.tokenize(frames), [1, 0], 3
    noise = np.random.default_rng(3).random((1, 6, 32), np.float32)[:, 1:]
    model, legal = assembled(loaded.agent, loaded.params), loaded.games[0].legal
    dream = jax.jit(imagination.imagine, static_argnums=0)(
        loaded.agent.networks, model, loaded.params.policy, start, legal[None], noise
    )
    assert (found.tokens == dream.tokens[0]).all() and (
        np.array([0, 3, 4])[found.actions] == dream.action[0]
    ).all()
    np.testing.assert_allclose(found.rewards, dream.reward[0], atol=1e-5)  # catch's reward scale is 1
    assert run.imagine("probe:catch", frames[0], [2, 0, 1], horizon=4).actions[:3].tolist() == [2, 0, 1]


def test_the_dream_passes_gymnasiums_checker_and_the_player_can_play_in_it(run):
    env, player = run.dream_env("space_invaders", max_steps=6, warm_up=3), run.player("SpaceInvaders")
    check_env(env, skip_render_check=True)
    frame, _ = env.reset(seed=0)
    cuts = [env.step(player.act(frame))[3] for _ in range(6)]
    assert cuts == [False] * 5 + [True] and env.action_space.n == 6 and env.render().shape == frame.shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.tokenize(np.zeros((84, 84, 3))), "must be uint8"),
        (lambda run: run.decode(np.full(31, 85)), "from 0 to 84"),
        (lambda run: run.player("Hero"), "did not play Hero"),
        (lambda run: run.imagine("probe:catch", catching(3), [0]), "take 2 to 17 actions, got 1"),
        (lambda run: run.imagine("probe:catch", catching(1), [3]), "from 0 to 2"),
    ],
)
def test_the_api_names_bad_input(run, call, message):
    with pytest.raises(tokwm_jax.InputError, match=message):
        call(run)


def test_evaluate_scores_a_boundary_and_records_it(folder, tmp_path, capsys):
    command = ["evaluate", str(folder), "--checkpoint=after_game_1", "--episodes=3", "--json", "--trust-code"]
    assert main([*command, f"--games=probe:catch,{OWN}", f"--video={tmp_path / 'new' / 'a.gif'}"]) == 0
    found = json.loads(capsys.readouterr().out)
    returns = found["games"][OWN]["returns"]
    assert (found["step"], found["mode"], len(returns)) == (32, "aware", 3) and all(
        15 <= x < 23 for x in returns
    )
    with Image.open(tmp_path / "new" / "a_probe_catch.gif") as picture:
        assert (picture.n_frames, picture.size) == (30, (336, 336))
    assert main([*command, f"--games={OWN}"]) == 0
    assert json.loads(capsys.readouterr().out)["games"][OWN]["returns"] == returns
    for wrong in ("--video=a.avi", "--games=Hero", "--episodes=0", "--checkpoint=after_game_4"):
        assert main([*command, wrong]) == 2


def test_an_mp4_holds_every_frame(tmp_path):
    shades = [0, 100, 200]
    video.write(tmp_path / "a.mp4", (np.full((32, 48, 3), shade, np.uint8) for shade in shades))
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-i",
        tmp_path / "a.mp4",
        *["-f", "rawvideo", "-pix_fmt", "rgb24", "-"],
    ]
    frames = np.frombuffer(subprocess.check_output(command), np.uint8).reshape(-1, 32, 48, 3)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), shades, atol=3)


def test_play_writes_a_gif_where_there_is_no_screen(folder, monkeypatch):
    monkeypatch.setattr(window, "has_screen", lambda: False)
    assert main(["play", str(folder), "--steps=5", "--trust-code"]) == 0
    with Image.open(folder / "play.gif") as picture:
        assert picture.n_frames == 15


def test_the_keys_drive_the_session(folder, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    loaded = saved.load(folder, trust_code=True)
    chosen = [(loaded.game(name), loaded.task(name)) for name in ("probe:catch", "SpaceInvaders")]
    session, seen = (
        Session(Simulator(loaded.agent, loaded.params), chosen, EnvOptions(1, 0, 0, 99, False), 9),
        [],
    )
    step, script = session.step, iter(["left", "d", "g", "space", "tab", "p", "", "escape"])

    def events():
        name = next(script)
        return [
            pygame.event.Event(kind, key=pygame.key.key_code(name))
            for kind in (pygame.KEYDOWN, pygame.KEYUP)
            if name
        ]

    monkeypatch.setattr(pygame.event, "get", events)
    session.step = lambda action: (seen.append((action, session.dreaming, session.index)), step(action))
    window.show(session, 1000, None)
    assert seen == [(4, False, 0), (0, True, 0), (0, True, 1), (1, True, 1), (None, True, 1)]
    assert session.age == 3


def test_a_change_of_game_closes_no_environment(folder, monkeypatch):
    """Closing one that draws with pygame would close the viewer's window too."""
    loaded, closed = saved.load(folder, trust_code=True), []
    chosen = [(loaded.game(name), loaded.task(name)) for name in (OWN, "probe:catch")]
    gc.collect()
    monkeypatch.setattr(gymnasium.Env, "close", lambda env: closed.append(type(env)))
    session = Session(Simulator(loaded.agent, loaded.params), chosen, EnvOptions(1, 0, 0, 99, False), 9)
    session.choose(1)
    gc.collect()
    assert not closed
    del session
    gc.collect()
    assert closed


@pytest.mark.parametrize(
    ("game", "keys", "action"),
    [
        ("Krull", "up right space", 14),
        ("SpaceInvaders", "up left space", 12),
        ("MsPacman", "down space", 5),
        (OWN, "2", 2),
        (OWN, "3", None),
    ],
)
def test_keys_give_the_nearest_legal_action(game, keys, action):
    assert window.pressed_action(games.load(game), keys.split()) == action


def test_the_real_game_is_a_gymnasium_environment(run):
    check_env(env := run.env("probe:catch", max_steps=3), skip_render_check=True)
    frame, _ = env.reset(seed=0)
    ends = [env.step(run.player("probe:catch").act(frame))[2:4] for _ in range(3)]
    assert ends == [(False, False), (False, False), (False, True)]
    (own := run.env(OWN)).reset(seed=0)
    paid = [(int(reward), over) for _, reward, over, _, _ in map(own.step, (2, 0, 1))]
    assert paid == [(7, False), (5, False), (6, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        own.step(0)
