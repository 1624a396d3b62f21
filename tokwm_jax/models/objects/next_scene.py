"""The next frame of objects and scenery, as a chain of draws.

Each active object shows or not, takes a look, and then moves across and down. At most one of them clears
scenery, and at most one object is born. Each draw knows those before it, so this holds a few small kernels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tokwm_jax.core import rl
from tokwm_jax.core.errors import InputError
from tokwm_jax.models.objects import scenery
from tokwm_jax.models.objects.looks import NEVER
from tokwm_jax.models.objects.moves import Move
from tokwm_jax.models.objects.sight import Sight, of_slots, with_slots
from tokwm_jax.nets.layers import squash
from tokwm_jax.tokenizers.objects import layout
from tokwm_jax.tokenizers.objects.layout import HEIGHT, REACH, SLOTS, TOKENS, WIDTH, Objects, Sighting

OBJECT_DRAWS, FRAME_DRAWS = 6, 5
CELL_WEIGHT, BIRTH_WEIGHT = 0.3, 0.5  # in the loss, of which cells go and of what is born where


class Kernels(NamedTuple):
    posed: Array  # from a change of look, which shifts the centre, to the hidden layers of both moves
    across: Array
    turned: Array  # from the move across, to the hidden layer of the move down
    down: Array
    cells: Array
    child_look: Array
    child: Array  # from the parent and the child's look, to the hidden layer of its place
    child_place: Array


def _cross_entropy(logits: Array, marked: Array) -> Array:
    """Of the class that is marked, and 0 if none is."""
    return -jnp.where(marked, jax.nn.log_softmax(logits), 0).sum(-1)


def _first(marks: Array) -> Array:
    """Keeps only the first mark of each row."""
    places = np.arange(marks.shape[-1])
    return places == jnp.where(marks, places, len(places)).min(-1, keepdims=True)


def _is(index: Array, count: int) -> Array:
    return index[..., None] == np.arange(count)


def _pick(marked: Array, values: Array) -> Array:
    """The marked one's value, or 0. `values` may have one more axis."""
    if values.ndim > marked.ndim:
        return jnp.where(marked[..., None], values, 0).sum(-2)
    return jnp.where(marked, values, 0).sum(-1)


def _match(choices: Array, query: Array) -> Array:
    """[..., choices], from their features and one query [..., features]."""
    return jnp.einsum("...cf,...f->...c", choices, query)


def _or_none(logits: Array) -> Array:
    """With one more class, last, for none of them."""
    return jnp.concatenate([logits, jnp.zeros_like(logits[..., :1])], -1)


class NextScene(NamedTuple):
    """[B, T, active] unless marked."""

    seen: Sight
    near: Array  # bool [B, T, active, cells]
    kernels: Kernels
    features: Array  # [B, T, active, width], with a last channel of 1 for the kernels' biases
    hides: Array  # logits
    clears: Array
    bears: Array  # [B, T, active + 1]: logits of a birth beside each, and then of one anywhere
    keeps_look: Array
    look_query: Array  # [B, T, active, features]
    moving: Array  # [B, T, active, 2 x hidden]: the hidden layers of both moves, before the look is known
    cut: Array  # [B, T], a logit

    @property
    def logits(self) -> Array:
        raise InputError(
            "the networks for objects draw a frame object by object, and give no logits for tokens"
        )

    def _describe(self, look: Array) -> Array:
        book = self.seen.scene.book
        return self.seen.looks.features[book.reshape(book.shape + (1,) * (look.ndim - 2)), look]

    def _looks(self) -> tuple[Array, Array]:
        """Those that each object may take, and their logits. Only what the game has shown is among them."""
        looks, where = self.seen.looks, (self.seen.scene.book[..., None], self.seen.objects.look)
        choices = looks.successors[where]
        logits = _match(self._describe(choices), self.look_query) + looks.successor_bias[where]
        return choices, logits + self.keeps_look[..., None] * (np.arange(choices.shape[-1]) == 0)

    def _across(self, look: Array) -> tuple[Move, Array]:
        """Also gives the hidden layer for `_down`."""
        hidden = self.moving + 2 * (self._describe(look) - self.seen.look) @ self.kernels.posed
        across, down = jnp.split(hidden, 2, -1)
        return Move(jax.nn.relu(across) @ self.kernels.across, self.seen.objects.dx), down

    def _down(self, hidden: Array, dx: Array) -> Move:
        told = squash((dx[..., None] - np.array([-4, -0.5, 0.5, 4], np.float32)) * 2)
        turned = squash((dx - self.seen.objects.dx)[..., None] - np.array([-2, 2], np.float32))
        hidden += jnp.concatenate([told, turned], -1) @ self.kernels.turned
        return Move(jax.nn.relu(hidden) @ self.kernels.down, self.seen.objects.dy)

    def _cells(self, who: Array) -> tuple[Array, Array, Array, Array]:
        """For the marked object: the logits of its cells going, which are filled, and its place."""
        objects = self.seen.objects
        logits = _pick(who, self.features) @ self.kernels.cells
        return logits, (who[..., None] & self.near).any(-2), _pick(who, objects.y), _pick(who, objects.x)

    def _parent(self, marked: Array) -> tuple[Array, Array, Array]:
        """Its features and place. A birth anywhere has the player's features and the screen's corner."""
        objects, beside = self.seen.objects, marked[..., :-1]
        anywhere = marked[..., -1:] * self.features[..., 0, :]
        features = jnp.concatenate([_pick(beside, self.features), anywhere], -1)
        return features, _pick(beside, objects.y), _pick(beside, objects.x)

    def _child_looks(self, parent: Array) -> tuple[Array, Array]:
        looks, book = self.seen.looks, self.seen.scene.book
        choices, query = looks.newborns[book], parent @ self.kernels.child_look
        return choices, _match(self._describe(choices), query) + looks.newborn_bias[book]

    def _child_place(self, parent: Array, look: Array) -> list[Array]:
        """Logits of its offset down and across, which wraps around the screen."""
        hidden = jax.nn.relu(jnp.concatenate([parent, self._describe(look)], -1) @ self.kernels.child)
        return jnp.split(3 * hidden @ self.kernels.child_place, [HEIGHT], -1)

    def _objects_surprise(self, after: Objects) -> Array:
        before = self.seen.objects
        shown = (after.look > 0) & (after.unseen == 0)
        choices, logits = self._looks()
        look = _cross_entropy(logits, (choices == after.look[..., None]) & (choices > 0))
        across, hidden = self._across(after.look)
        move = across.surprise(after.dx) + self._down(hidden, after.dx).surprise(after.dy)
        in_reach = jnp.maximum(abs(after.dy), abs(after.dx)) <= REACH  # only the player is followed further
        whether = optax.sigmoid_binary_cross_entropy(self.hides, ~shown)
        return jnp.where(before.look > 0, whether + jnp.where(shown & in_reach, look + move, 0), 0)

    def _scenery_surprise(self, after: Objects, later: Array) -> Array:
        who = _first((after.cleared > 0) & (self.clears > NEVER))
        whether = _cross_entropy(_or_none(self.clears), jnp.append(who, ~who.any(-1, keepdims=True), -1))
        logits, filled, y, x = self._cells(who)
        stays = scenery.near(scenery.doubled(later), y[..., None], x[..., None])[..., 0, :]
        return whether + CELL_WEIGHT * (filled * optax.sigmoid_binary_cross_entropy(logits, ~stays)).sum(-1)

    def _birth_surprise(self, words: Array) -> Array:
        objects, before, after = self.seen.objects, layout.unpack(self.seen.scene.words), layout.unpack(words)
        new = _first((before.look == 0) & (after.look > 0) & (np.arange(SLOTS) > 0))
        born, (look, y, x) = new.any(-1), (_pick(new, field) for field in after[:3])
        chances = jax.nn.log_softmax(_or_none(self.bears))

        def log_chance(marked: Array) -> Array:
            parent, parent_y, parent_x = self._parent(marked)
            choices, logits = self._child_looks(parent)
            down, across = self._child_place(parent, look)
            what = _cross_entropy(logits, (choices == look[..., None]) & (choices > 0))
            where = _cross_entropy(down, _is((y - parent_y) % HEIGHT, HEIGHT))
            where += _cross_entropy(across, _is((x - parent_x) % WIDTH, WIDTH))
            return _pick(marked, chances[..., :-1]) - what - where

        # Nothing says who the parent was. It is the player, the nearest other object, or none.
        count = self.bears.shape[-1]
        apart = jnp.where(
            objects.look > 0, abs(objects.y - y[..., None]) + abs(objects.x - x[..., None]), 999
        )
        nearest = 1 + apart[..., 1:].argmin(-1)
        parents = _is(jnp.stack([0 * nearest, nearest, 0 * nearest + count - 1]), count)
        this = jax.nn.logsumexp(jax.vmap(log_chance)(parents), 0)
        some = jax.nn.logsumexp(chances[..., :-1], -1)
        return -jnp.where(born, some + BIRTH_WEIGHT * (this - some), chances[..., -1])

    def surprise(self, tokens: Array) -> Array:
        """The frame's loss, shared evenly among its tokens: [B, T, K]. After a cut, only the cut counts."""
        scene = layout.split(tokens)
        after = layout.unpack(of_slots(scene.words, self.seen.slots))
        rest = self._objects_surprise(after).sum(-1) + self._scenery_surprise(after, scene.scenery)
        rest += self._birth_surprise(scene.words)
        total = optax.sigmoid_binary_cross_entropy(self.cut, scene.cut) + jnp.where(scene.cut, 0, rest)
        return jnp.broadcast_to(total[..., None] / TOKENS, tokens.shape)

    def _draw_objects(self, uniform: Array, temperature: float) -> Sighting:
        before = self.seen.objects
        shown = (before.look > 0) & (uniform[..., 0] >= jax.nn.sigmoid(self.hides / temperature))
        choices, logits = self._looks()
        look = _pick(_is(rl.sample(logits / temperature, uniform[..., 1]), choices.shape[-1]), choices)
        across, hidden = self._across(look)
        dx = across.sample(uniform[..., 2:4], temperature)
        dy = self._down(hidden, dx).sample(uniform[..., 4:6], temperature)
        return Sighting(shown, look, (before.y + dy).clip(0, HEIGHT - 1), (before.x + dx).clip(0, WIDTH - 1))

    def _draw_scenery(self, uniform: Array) -> tuple[Array, Array]:
        """Who clears any, and the map afterwards. Its likeliest cell goes, and all that are likely."""
        who = _is(rl.sample(_or_none(self.clears), uniform), self.clears.shape[-1])
        logits, filled, y, x = self._cells(who)
        logits = jnp.where(filled, logits, NEVER)
        gone = filled & (logits >= jnp.minimum(0, logits.max(-1, keepdims=True) - 1))
        return who, scenery.without(self.seen.scene.scenery, gone, y, x)

    def _draw_birth(self, uniform: Array, temperature: float) -> Array:
        """The new object's words, or 0 if there is none. Whether one is born takes no temperature."""
        marked = _is(rl.sample(_or_none(self.bears), uniform[..., 0]), self.bears.shape[-1])
        parent, y, x = self._parent(marked)
        choices, logits = self._child_looks(parent)
        look = _pick(_is(rl.sample(logits / temperature, uniform[..., 1]), choices.shape[-1]), choices)
        down, across = self._child_place(parent, look)
        y = (y + rl.sample(down / temperature, uniform[..., 2])) % HEIGHT
        x = (x + rl.sample(across / temperature, uniform[..., 3])) % WIDTH
        child = Objects(look, y, x, *[jnp.zeros_like(look)] * (len(Objects._fields) - 3))
        return jnp.where((marked.any(-1) & (look > 0))[..., None], layout.pack(child, jnp), 0)

    def sample(self, uniform: Array, temperature: float) -> Array:
        """No cut is ever drawn: the dream's value stands in for what would follow one."""
        scene = self.seen.scene
        whole, each = jnp.split(uniform, [FRAME_DRAWS], -1)
        sighting = self._draw_objects(each.reshape(*self.hides.shape, OBJECT_DRAWS), temperature)
        cleared, left = self._draw_scenery(whole[..., 0])
        moved = layout.advance(self.seen.objects, sighting, cleared, jnp)
        words = with_slots(scene.words, self.seen.slots, moved)
        empty = _first((layout.unpack(scene.words).look == 0) & (np.arange(SLOTS) > 0))
        words = jnp.where(
            empty[..., None], self._draw_birth(whole[..., 1:], temperature)[..., None, :], words
        )
        return layout.join(scene._replace(cut=jnp.zeros_like(scene.cut), words=words, scenery=left), jnp)
