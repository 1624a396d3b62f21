"""The sprite tokenizer on pictures whose answers are known, and the networks' parts that use its grid."""

import jax
import numpy as np
import pytest

from tests.helpers import KEY
from tokwm_jax.stored import sprites
from tokwm_jax.stored.cells import CellHead, surroundings
from tokwm_jax.tokenizers import colours

YELLOW, CYAN = (210, 160, 70), (40, 200, 220)


def picture(game, big=None, thin=None):
    """A 4x4 sprite on the cell `big`, and a line that half covers two pixels of the cell `thin`."""
    frame = np.zeros((84, 84, 3), np.uint8)
    frame[:, 42:] = [(0, 20, 140), (120, 0, 0)][game]
    if big:
        frame[4 * big[0] : 4 * big[0] + 4, 4 * big[1] : 4 * big[1] + 4] = YELLOW
    if thin:
        line = frame[4 * thin[0] + 1 : 4 * thin[0] + 3, 4 * thin[1] + 1]
        line[:] = line // 2 + np.array(CYAN) // 2
    return frame


@pytest.fixture(scope="module")
def scenes():
    rng = np.random.default_rng(0)
    games = [[picture(game, *rng.integers(21, size=(2, 2)).tolist()) for _ in range(40)] for game in (0, 1)]
    return sprites.fit(np.array(games), rng)


def test_coverage_by_hand():
    behind, colour = np.array([0.0, 0.2, 0.6]), np.array([0.8, 0.6, 0.2])
    pixels = np.array([colour, [0.2, 0.3, 0.5], behind, [0.2, 0.5, 0.5], [0.04, 0.22, 0.58]]).T
    # Whole, a quarter, nothing, another colour, and too faint.
    assert colours.coverage(pixels, behind, colour).tolist() == pytest.approx([1, 0.25, 0, 0, 0], abs=1e-5)


def test_tokens_name_the_scene_and_each_sprites_cell(scenes):
    frames = np.array([picture(1, (3, 17), (20, 0)), picture(0, (0, 0)), picture(1)])
    tokens = np.asarray(sprites.tokenize(scenes, frames))
    assert tokens[:, 0].tolist() == [1, 0, 1]
    assert [set(row[1:]) - {sprites.ABSENT} for row in tokens] == [{3 * 21 + 17, 20 * 21}, {0}, set()]
    np.testing.assert_allclose(255 * sprites.decode(scenes, tokens)[1:], frames[1:], atol=0.01)


def test_a_game_in_which_nothing_moves():
    scenes = sprites.fit([np.array([picture(0)] * 3)], np.random.default_rng(0))
    assert sprites.tokenize(scenes, picture(0)[None]).tolist() == [[0] + [sprites.ABSENT] * 15]


def test_the_cell_head_knows_a_step_everywhere():
    head, x, tokens = (
        CellHead(sprites.CODES, False, np.float32),
        np.zeros((3, 4)),
        np.array([0, 5 * 21 + 7, 441]),
    )
    params = jax.tree.map(np.zeros_like, head.init(KEY, x, tokens))
    params["params"]["rows"]["bias"][3] = params["params"]["columns"]["bias"][4] = 1  # one down, two right
    logits = np.asarray(head.apply(params, x, tokens))
    assert (
        logits[:2].argmax(1).tolist() == [21 + 2, 6 * 21 + 9]
        and not logits[2].any()
        and not logits[:, 441].any()
    )


def test_surroundings_depend_on_offsets_alone():
    tokens = np.full((3, 16), sprites.ABSENT)
    tokens[:, 0] = 0, 3, 0  # the scene is no sprite
    tokens[0, [1, 2]], tokens[1, [1, 9]], tokens[2, 1] = (0, 8), (7 * 21 + 5, 7 * 21 + 13), 30
    found = np.asarray(surroundings(tokens))
    np.testing.assert_allclose(found[0, 1], found[1, 1], atol=1e-6)
    # The first wave runs to the right with a period of 32 cells, so 8 cells are a quarter turn.
    np.testing.assert_allclose(found[0, 1:3][:, [0, 33]], [[0, 0.7], [0, -0.7]], atol=1e-6)
    assert not found[2].any() and not found[0, 3:].any()


def test_rounding_does_not_choose_between_like_sprites():
    """Another device's rounding stands in as a millionth in the background behind one of two sprites."""
    frame = np.zeros((1, 84, 84, 3), np.uint8)
    frame[:, 12:16, 8:12] = frame[:, 60:64, 24:28] = 128

    def cell(scenes, nudge):
        background = np.zeros((1, 84, 84, 3), np.float32)
        background[:, 42:] = nudge
        return sprites.tokenize(scenes._replace(background=background), frame)[0, 1]

    white, upper, lower = sprites.blank(1), 3 * 21 + 2, 15 * 21 + 6
    assert [cell(white, nudge) for nudge in (1e-6, -1e-6)] == [upper, upper]
    assert [cell(white._replace(margin=0.0), nudge) for nudge in (1e-6, -1e-6)] == [upper, lower]
