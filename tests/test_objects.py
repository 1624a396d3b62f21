"""The tokenizer of objects and scenery."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from tests.console import TRACKER, WALLS, after_playing, learned, screen, tokens_of
from tests.helpers import tiny
from tokwm_jax.core import replay
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import CONSOLE_SHAPE
from tokwm_jax.runs import suitability
from tokwm_jax.tokenizers.objects import habits, layout, regions
from tokwm_jax.tokenizers.protocol import Stretches

ENEMY = 50, 40


def objects_of(*frames):
    return layout.unpack(layout.split(tokens_of(*frames)).words)


def drawn(tokens, weights=None):
    return np.rint(255 * np.asarray(TRACKER.decode(weights or learned(), tokens)))


def test_regions_are_scipys():
    rng = np.random.default_rng(0)
    shades = rng.integers(3, size=(2, 70, 80)).repeat(3, 1).repeat(2, 2)
    runs, colours = regions.find_runs(np.stack([shades * 100] * 3, -1).astype(np.uint8))
    boxes = regions.boxes(runs, regions.label(runs, colours[:, 0]))
    expected = []
    for frame in range(2):
        for shade in range(3):
            labels, _ = ndimage.label(shades[frame] == shade, np.ones((3, 3)))
            areas = np.bincount(labels.ravel())[1:]
            for (rows, columns), area in zip(ndimage.find_objects(labels), areas, strict=True):
                expected.append((frame, rows.start, columns.start, rows.stop - 1, columns.stop - 1, area))
    assert sorted(zip(*boxes, strict=True)) == sorted(expected)


def test_fields_are_packed_from_the_lowest_bit_and_clipped():
    one = layout.Objects(*np.zeros((14, 1), int))._replace(
        y=np.array([5]), dy=np.array([-2]), dx=np.array([99])
    )
    words = layout.pack(one, np)
    assert words.tolist() == [[5 + (62 << 8), 31 << 8, 0, 0]]
    assert (layout.unpack(words).dy, layout.unpack(words).dx) == (-2, 31)


def test_100000_steps_of_replay_take_under_100_mb():
    store = replay.empty(1, 1, 1, TRACKER.tokens)
    assert 100_000 * sum(x.nbytes for x in jax.tree.leaves(store[:3])) < 100e6


def test_the_steered_sprite_has_the_first_slot_and_two_colours_that_touch_are_one_object():
    found = objects_of(screen((150, 60), (50, 40)), screen((147, 60), (50, 42)), screen((147, 63), (50, 44)))
    assert (found.look > 0).sum(1).tolist() == [2, 2, 2]
    assert found.y[:, :2].tolist() == [[150, 50], [147, 50], [147, 50]]
    assert found.x[:, :2].tolist() == [[60, 40], [60, 42], [63, 44]]
    assert (found.dx[2, :2].tolist(), found.dy2[2, :2].tolist()) == ([3, 2], [-3, 0])


def test_tokens_draw_the_frame_exactly():
    frames = screen((150, 60), ENEMY), screen((130, 31), (60, 77), eaten=[2, 5])
    assert_array_equal(drawn(np.concatenate([tokens_of(frame) for frame in frames])), frames)


def test_scenery_outlasts_what_hides_it_and_names_who_cleared_it():
    places = [(112, 49), (101, 49), (112, 49)]
    for eaten, left in ((), True), ((2,), False):
        frames = [screen(place, ENEMY, eaten=eaten if time else ()) for time, place in enumerate(places)]
        scene = layout.split(tokens_of(*frames))
        assert layout.to_cells(scene.scenery, np)[:, 50, 12].tolist() == [True, True, left]
        assert layout.unpack(scene.words).cleared[2, :2].tolist() == [not left, False]


def test_an_object_that_does_not_show_keeps_its_slot_for_three_steps():
    shown, hidden = screen((150, 60), ENEMY), screen((150, 60), (150, 60))
    found = objects_of(shown, *[hidden] * 4)
    assert found.unseen[:, 1].tolist() == [0, 1, 2, 3, 0]
    assert (found.look[:, 1] > 0).tolist() == [True] * 4 + [False]


def test_a_flash_changes_no_scenery_and_another_layout_is_a_cut():
    plain, flash = screen((150, 60), ENEMY), screen((150, 60), ENEMY, space=(180, 180, 180))
    walled = plain.copy()
    walled[20:190, 130:] = plain[0, 0]
    scene = layout.split(tokens_of(plain, flash, walled))
    assert scene.cut.tolist() == [0, 0, 1]
    assert_array_equal(scene.scenery[1], scene.scenery[0])


def test_a_slab_in_a_sprites_colour_is_scenery():
    frame = screen((150, 20), (50, 50))
    frame[120:160, 80:120] = frame[150, 20]
    scene = layout.split(tokens_of(frame)[0])
    assert np.count_nonzero(layout.unpack(scene.words).look) == 2
    assert layout.to_cells(scene.scenery, np)[60:80, 20:30].all()


def test_where_scenery_churns_only_a_change_in_its_amount_is_a_cut():
    weights = learned() | {"churn": np.full(16, 500, np.float32)}
    frames = [screen((150, 20), (50, 50)) for _ in range(3)]
    frames[0][110:180, 40:90] = frames[1][110:180, 100:150] = WALLS[0]
    assert layout.split(tokens_of(*frames, weights=weights)).cut.tolist() == [0, 0, 1]


def test_a_sprite_that_breaks_up_within_its_box_gets_another_look():
    """Space Invaders shows a lost life only in this way."""
    whole = screen((150, 60), ENEMY)
    broken = whole.copy()
    broken[147:154:2, 58:63:2] = 0
    play = Stretches(np.array([[whole, broken]]), np.zeros((1, 2), int), np.array([[True, False]]))
    weights = learned() | TRACKER.study(learned(), play, tokens_of(whole, broken)[None], 0)
    looks = layout.unpack(layout.split(tokens_of(whole, broken, weights=weights)).words).look[:, 0]
    assert 0 < looks[0] < looks[1]


def test_a_new_game_opens_a_book_and_changes_no_token_of_the_old():
    old, new = screen((150, 60), ENEMY), screen((150, 60), ENEMY, game=1)
    grown = after_playing(learned(), 1)
    assert [layout.split(tokens_of(new, weights=x)).book[0] for x in (learned(), grown)] == [0, 2]
    assert_array_equal(tokens_of(old, weights=grown), tokens_of(old))
    assert_array_equal(
        drawn(np.concatenate([tokens_of(old), tokens_of(new, weights=grown)]), grown), [old, new]
    )


def test_under_jit_it_gives_the_same_tokens():
    frames = np.array([screen((150, 60), ENEMY)])
    assert_array_equal(jax.jit(TRACKER.encode)(learned(), frames), tokens_of(*frames))


def test_control_is_the_mutual_information_less_what_chance_gives():
    steering, traits = np.zeros((2, 18, 9)), np.array([[0.0] * 5, [9.0] * 5])
    steering[0, [0, 1], [3, 5]] = steering[1, :2, 3] = steering[1, :2, 5] = 4000
    assert_allclose(habits.control(steering, traits), [np.log(2) - 8 / 8000, 0], atol=1e-6)


def test_what_scrolls_or_has_many_colours_is_named():
    rng = np.random.default_rng(0)
    land = (rng.random((300, 40, 1)) < 0.3).repeat(4, 1) * np.uint8([0, 200, 0])
    still = [screen((150, 60), (50, 10 + 2 * time)) for time in range(20)]
    assert TRACKER.objection(np.array(still)) is None
    assert TRACKER.objection(np.array([land[2 * t : 2 * t + 210] for t in range(20)])) == "its screen scrolls"
    assert "colours" in TRACKER.objection(rng.integers(256, size=(2, *CONSOLE_SHAPE), dtype=np.uint8))


@pytest.mark.parametrize(
    ("games", "message"),
    [
        ("Pong,Riverraid", "cannot read Riverraid, because its screen scrolls; use tokenizer.kind=patches"),
        ("Pong,probe:catch", "cannot read probe:catch, .*; use tokenizer.kind=patches"),
    ],
)
def test_such_a_game_is_refused_at_the_start(games, message):
    with pytest.raises(InputError, match=message):
        config = tiny(games=games, tokenizer__kind="objects")
        suitability.check(config, config.games)
