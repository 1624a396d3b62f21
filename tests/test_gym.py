import numpy as np
import pytest

from tests.gym_games import PICTURES
from tokwm_jax.cli.main import main
from tokwm_jax.core.types import EnvOptions
from tokwm_jax.envs import games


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
