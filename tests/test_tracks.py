"""Track tokens on pictures whose answers are known, and the networks' parts that read and predict them."""

import jax
import numpy as np
import pytest

from tokwm_jax.core.errors import InputError
from tokwm_jax.models.tracks import moves, trail
from tokwm_jax.models.tracks.moves import ABSENT, STEPS, STRIDE, Moves
from tokwm_jax.runs.config import resolve
from tokwm_jax.tokenizers import tracks

FLOORS = (0, 20, 140), (120, 0, 0), (0, 90, 0)
TOKENIZER = tracks.Tracks(resolve("tracks"))


def picture(room, centre=None):
    frame = np.zeros((84, 84, 3), np.uint8)
    frame[42:] = FLOORS[room]
    if centre is not None:
        frame[centre[0] - 2 : centre[0] + 2, centre[1] - 2 : centre[1] + 2] = 210, 160, 70
    return frame


def played(rooms):
    rng = np.random.default_rng(0)
    return np.array([picture(room, rng.integers(2, 83, 2)) for room in rooms]), rng


@pytest.fixture(scope="module")
def weights():
    return TOKENIZER.meet(tracks.blank()._asdict(), *played([0] * 20 + [1] * 10))


def test_tokens_name_the_room_and_follow_a_sprite_to_the_pixel(weights, either_path):
    centres = [(10, 20), (11, 20), (12, 21), (13, 22), (60, 23), (2, 82)]
    frames = np.array([picture(index % 2, centre) for index, centre in enumerate(centres)] + [picture(1)])
    tokens = np.asarray(TOKENIZER.encode(weights, frames))
    assert weights["used"] == 2 and tokens[:, 0].tolist() == [0, 1, 0, 1, 0, 1, 1]
    assert tokens[:, 1:3].tolist() == [*map(list, centres), [ABSENT, ABSENT]]
    np.testing.assert_allclose(255 * TOKENIZER.decode(weights, tokens), frames, atol=0.01)


def test_a_game_that_is_met_later_gets_its_own_room_and_an_earlier_extent_undoes_that(weights):
    grown = TOKENIZER.meet(weights, *played([2] * 10))
    frames = np.array([picture(room, (50, 30)) for room in range(3)])
    assert TOKENIZER.encode(grown, frames)[:, :3].tolist() == [[room, 50, 30] for room in range(3)]
    undone = grown | {name: weights[name] for name in TOKENIZER.extent}
    assert (TOKENIZER.encode(undone, frames) == TOKENIZER.encode(weights, frames)).all()
    with pytest.raises(InputError, match="filled its 85 rooms"):
        TOKENIZER.meet(weights | {"used": 85}, *played([2]))


def one_sprite(rows=1):
    """It shows with chance 0.8. From (83, 10), a coordinate steps by 1 (0.6) or jumps to pixels 8 to 11."""
    move = np.full((rows, 1, 1, 2, STEPS + moves.BANDS), -50.0)
    move[..., STRIDE + 1], move[..., STEPS + 2] = np.log(0.6), np.log(0.4)
    room, last = np.zeros((rows, 1, tracks.CODES)), np.broadcast_to([83, 10], (rows, 1, 1, 2))
    return Moves(room, np.full((rows, 1, 1), np.log(4), np.float32), move, last)


def test_the_chance_of_a_move_by_hand():
    frames = np.array([[[7, 0, 11]], [[7, 9, 8]], [[7, ABSENT, ABSENT]]])
    chances = np.exp(-np.asarray(one_sprite(3).surprise(frames)).sum((1, 2)))
    assert 85 * chances == pytest.approx([0.8 * 0.6 * (0.6 + 0.1), 0.8 * 0.1 * 0.1, 0.2], rel=1e-4)
    marginals = np.exp(np.asarray(one_sprite().logits))[0, 0]
    assert marginals.sum(1) == pytest.approx(1) and marginals[2, 11] == pytest.approx(0.8 * 0.7)


def test_draws_follow_those_chances_and_a_sprite_is_absent_in_both_tokens_or_neither():
    uniform = np.random.default_rng(0).random((20_000, 1, 3), np.float32)
    drawn = np.asarray(one_sprite(len(uniform)).sample(uniform, 1.0))[:, 0]
    assert ((drawn[:, 1] == ABSENT) == (drawn[:, 2] == ABSENT)).all()
    shares = [np.bincount(column, minlength=85) / len(drawn) for column in drawn.T]
    np.testing.assert_allclose(shares, np.exp(one_sprite().logits[0, 0]), atol=0.01)


def test_a_trail_bridges_a_flicker_but_not_the_start_of_an_episode():
    tokens = np.tile([[0, 10, 20], [0, 11, 18], [0, ABSENT, ABSENT]], (2, 1, 1))
    first = np.array([[True, False, False], [True, False, True]])
    seen = jax.tree.map(np.asarray, trail.trail(None, tokens, first, 2, 3))
    assert seen.last[0, 0].tolist() == [[11, 18]]
    # For each frame, its step in twos and whether there was one. -1 is unseen; the oldest frame has no step.
    assert seen.look[0, 0, 0, -7:].tolist() == [0, 0.5, -1, 1, 0, 0, -1]
    assert seen.look[1, 0, 0].tolist() == [0] * 4 * trail.WAVES + [-1, 0, 0, -1, 0, 0, -1]
