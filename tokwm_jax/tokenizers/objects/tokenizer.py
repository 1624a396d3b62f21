"""Objects and scenery as a tokenizer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import CONSOLE_SHAPE, Key, Tree, Values
from tokwm_jax.tokenizers.config import TokenizingConfig
from tokwm_jax.tokenizers.objects import books, drawing, habits, layout, studying, suitability, tracking
from tokwm_jax.tokenizers.objects.books import BOOKS, Book
from tokwm_jax.tokenizers.protocol import RandomPlay, Stretches, Tracker, to_unit

LESSONS, STRETCHES, LENGTH = 20, 32, 12  # of each game's random play, in pretraining
EVERY = 4  # rollouts between studies of a game that is well known; then it looks at half of the environments


def _library(weights: Tree) -> Book:
    return Book(**jax.device_get(weights))


def _unopened(library: Book) -> int:
    if not len(spare := 1 + np.flatnonzero(library.age[1:] == 0)):
        raise InputError(f"tokenizer.kind=objects has met {BOOKS - 1} games, and can take no more")
    return int(spare[0])


def _commonest_book(tokens: np.ndarray) -> int:
    return int(np.bincount(layout.split(tokens).book.ravel()).argmax())


def _studied(library: Book, index: int, play: Stretches, tokens: np.ndarray, looked_at: np.ndarray) -> Tree:
    """The weights that change when that book learns from all the tokens, and from some of the frames."""
    book = Book(*(x[[index]] for x in library))
    studying.study(book, play.frames[looked_at], play.first[looked_at])
    own = (layout.split(tokens).book == index).all(1)
    habits.observe(book, tokens[own], play.actions[own], play.first[own])
    changed = {}
    for name, whole, page in zip(Book._fields, library, book, strict=True):
        if not np.array_equal(whole[index], page[0]):
            changed[name] = whole.copy()
            changed[name][index] = page[0]
    return changed


class ObjectTracker(Tracker):
    tokens, codes, frame = layout.TOKENS, 2**layout.BITS, CONSOLE_SHAPE
    most_games, objection = BOOKS - 1, staticmethod(suitability.objection)

    def __init__(self, config: TokenizingConfig) -> None:
        """It has no settings."""

    def init(self, key: Key, games: int) -> dict[str, Tree]:
        return jax.tree.map(jnp.asarray, books.blank())._asdict()

    def fit(self, play: RandomPlay) -> dict[str, Tree]:
        library = books.blank()
        for game in range(play.games):
            index = 0
            for _ in range(LESSONS):
                lesson = play.stretches(game, STRETCHES, LENGTH)
                start = np.zeros((STRETCHES, 1, self.tokens), np.int32)
                layout.split(start).book[:] = index
                tokens = self.follow_along(library._asdict(), lesson.frames, lesson.first, start)
                index = index or _commonest_book(tokens) or _unopened(library)
                library = library._replace(**_studied(library, index, lesson, tokens, np.arange(STRETCHES)))
        return library._asdict()

    def study(self, weights: Tree, play: Stretches, tokens: np.ndarray, turn: int) -> dict[str, Tree]:
        library, index = _library(weights), _commonest_book(tokens)
        looked_at = np.flatnonzero((layout.split(tokens).book == index).all(1))
        if library.age[index] > habits.STEERED_UNTIL:
            if turn % EVERY:
                return {}
            looked_at = np.roll(looked_at, turn // EVERY)[::2]
        return (
            _studied(library, index or _unopened(library), play, tokens, looked_at) if len(looked_at) else {}
        )

    def follow(self, weights: Tree, frames: np.ndarray, before: np.ndarray, first: np.ndarray) -> np.ndarray:
        return tracking.follow(_library(weights), frames, before, first)

    def decode(self, weights: Tree, tokens: Array) -> Array:
        library = Book(**jax.tree.map(jnp.asarray, weights))
        return to_unit(jax.lax.map(lambda frame: drawing.draw(library, frame), tokens))

    @property
    def gist_size(self) -> tuple[int, int]:
        return 1, BOOKS

    def gist(self, tokens: Values) -> Values:
        return layout.split(tokens).book[..., None]

    def spelled(self, tokens: np.ndarray) -> np.ndarray:
        player = layout.unpack(layout.split(tokens).words[..., 0, :])
        return np.stack([player.look, player.y, player.x], -1)
