import json

import gymnasium
import numpy as np
import pytest

from tests.gym_games import PICTURES
from tokwm_jax.cli.main import main
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games
from tokwm_jax.runs.config import resolve


def load(name):
    return games.load(games.canonical_name(f"Gym:tests.gym_games:Tests/{name}-v0"))


@pytest.mark.parametrize("name", [*PICTURES, "Rendered"])
def test_every_kind_of_picture_becomes_the_same_frame(name):
    frame = load(name).make(EnvOptions(1, 0, 0, 9, False)).reset().frame[0]
    assert frame.shape == (84, 84, 3) and frame.dtype == np.uint8
    assert (frame[:, :42] == 255).all() and (frame[:, 42:] == 0).all()


@pytest.mark.parametrize(("limit", "terminal"), [(9, [0, 0, 1, 0]), (2, [0, 0, 0, 0])])
def test_short_episodes_follow_the_rollout_convention_and_their_seed(limit, terminal):
    game = load("Grey")
    assert game.legal.tolist() == [True] * 3 + [False] * 15

    def play(seed):
        env = game.make(EnvOptions(2, seed, 0, limit, False))
        assert env.reset().first.all()
        return np.array(
            [[field[0] for field in env.step(np.array([2]), np.array([1]))[1:]] for _ in range(4)]
        ).T

    reward, first, last, ended = play(0)
    assert ended.tolist() == terminal and last.argmax() + 1 == first.argmax() == min(limit, 3)
    assert reward.astype(int).tolist() == (7 * (1 - first)).tolist()
    assert (play(0)[0] == reward).all() and (play(1)[0] != reward).any()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tests.gym_games:Tests/Vector-v0", "has no picture"),
        ("tests.gym_games:Tests/Row-v0", "has the shape (1, 8), which is no picture's"),
        ("tests.gym_games:Tests/Blank-v0", "its observation is blank"),
        ("tests.gym_games:Tests/Huge-v0", "its observation is blank"),
        ("tests.gym_games:Tests/Unbounded-v0", "no finite bounds"),
        ("tests.gym_games:Tests/Outside-v0", "holds 0 to 255, outside its bounds of 0 to 1"),
        ("tests.gym_games:Tests/NotANumber-v0", "holds nan"),
        ("tests.gym_games:Tests/Two-v0", "set env.picture to one of ['View', 'map']"),
        ("tests.gym_games:Tests/NoReward-v0", "a reward of None"),
        ("tests.gym_games:Tests/TwoRewards-v0", "not one finite number"),
        ("tests.gym_games:Tests/Old-v0", "the old Gym interface"),
        ("tests.gym_games:Tests/Steering-v0", "needs Discrete actions"),
        ("tests.gym_games:Tests/Many-v0", "at most 18; it has Discrete(19)"),
        ("Nothing-v0", "write gym:MODULE:ID"),
        ("nowhere:Nothing-v0", "cannot import nowhere"),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_any_work(name, message, tmp_path, capsys):
    assert (
        main(
            ["continual", "--config=smoke", f"--config.games=Krull,gym:{name}", f"--workdir={tmp_path / 'a'}"]
        )
        == 2
    )
    error = capsys.readouterr().err
    assert message in error and f"gym:{name}" in error and not (tmp_path / "a").exists()


def start(name, config):
    env = load(name).make(config.env.options(1, 0))
    return env, env.reset().frame[0]


@pytest.mark.parametrize(
    ("name", "picture", "white"),
    [
        *((name, "auto", "left") for name in ("Partial", "GreyStack", "StackLast", "ColourStack")),
        ("Symbols", "auto", "right"),
        ("AlwaysRendering", "auto", "right"),
        ("Partial", "Observation", "left"),
        ("Partial", "render", "right"),
        ("Two", "View", "left"),
        ("Two", "map", "right"),
        ("Partial", "0.1.0", "right"),
        ("GreyStack", "0.1.0", "right"),
        ("Outside", "0.1.0", "left"),
    ],
)
def test_the_observation_comes_first_unless_a_source_is_named(name, picture, white):
    _, frame = start(name, resolve("smoke", stored={"env.picture": picture}))
    assert (frame[:, :42].mean(), frame[:, 42:].mean()) == {"left": (255, 0), "right": (0, 255)}[white]


@pytest.mark.parametrize(
    ("name", "picture", "message"), [("Symbols", "observation", "blank"), ("Two", "view", "not among")]
)
def test_a_named_source_is_never_replaced_by_another(name, picture, message):
    with pytest.raises(InputError, match=message):
        start(name, resolve("smoke", {"env.picture": picture}))


def test_each_plane_has_its_own_colour():
    _, frame = start("Planes", resolve("smoke"))
    assert (
        len(np.unique(frame[0, 3:42:7], axis=0)) == 6
        and frame[0, :42].max(1).all()
        and not frame[0, 42:].any()
    )


def test_a_reward_in_an_array_is_that_number():
    env, _ = start("ArrayReward", resolve("smoke"))
    assert env.step(np.zeros(1, int)).reward.tolist() == [2.5]


def test_a_run_says_what_it_sees_and_an_older_one_keeps_its_source(tmp_path, capsys):
    partial = "gym:tests.gym_games:Tests/Partial-v0"
    command = [
        "continual",
        "--config=smoke",
        "--config.agent=random",
        f"--config.games={partial}",
        f"--workdir={tmp_path}",
    ]
    assert main([*command, "--dry-run"]) == 0 and "shows its observation['View']" in capsys.readouterr().out
    assert main(command) == 0 and "shows its observation['View']" in capsys.readouterr().err
    (setup,) = json.loads((tmp_path / "provenance.json").read_text())["setups"]
    assert setup["games"] == {partial: {"picture": "View", "package": None}}
    assert (tmp_path / "first_frames.png").exists()

    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["env"]["picture"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert main(["continual", f"--workdir={tmp_path}", "--dry-run", "--trust-code"]) == 0
    assert "shows its rendering" in capsys.readouterr().out
    assert main(command) == 2 and "env.picture is '0.1.0' there" in capsys.readouterr().err


def test_cartpole_is_seen_through_its_rendering():
    (trial,) = games.check(["gym:CartPole-v1"], "auto").values()
    assert (trial.source, trial.package) == ("render", f"gymnasium {gymnasium.__version__}")
