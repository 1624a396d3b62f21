"""Table 3: how the pretrained trunk and token head adapt online. The rest of the model always trains."""

from collections.abc import Callable
from typing import Protocol

from jax import Array

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Key, Tree
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.models.family import MODEL_PARTS
from tokwm_jax.nets import lora
from tokwm_jax.runtime import imports

ADAPTED = ("trunk", "token_head")


class Adapter(Protocol):
    """Its trees are dictionaries whose keys are among `ADAPTED`. JAX traces its methods.

    It may also have `begin_game(plastic, game)`, which gives the plastic tree to start that game with.
    """

    def init(self, pretrained: dict[str, Tree], key: Key) -> tuple[dict[str, Tree], dict[str, Tree]]:
        """The frozen tree, and the plastic one, which alone is differentiated."""

    def weights(self, frozen: Tree, plastic: Tree, game: Array, known: Array) -> dict[str, Tree]:
        """The pretrained tree's like, for rows of those games [B]. A game counts only where it is `known`.

        To differ by row, a dense layer may also hold "down" [B, inputs, rank] and "up" [B, rank, outputs].
        """


class Lora:
    """One for all games, so it is merged into the weights once, before a rollout."""

    def __init__(self, config: MethodConfig) -> None:
        self.rank, self.alpha = config.adapt.rank, config.adapt.alpha

    def init(self, pretrained: dict[str, Tree], key: Key) -> tuple[dict[str, Tree], dict[str, Tree]]:
        return pretrained, lora.make(pretrained, self.rank, key)

    def weights(self, frozen: Tree, plastic: Tree, game: Array, known: Array) -> dict[str, Tree]:
        return lora.merge(frozen, plastic, self.alpha)


class Whole:
    """All of it is plastic, as in pretraining, or none."""

    def __init__(self, plastic: bool) -> None:
        self.plastic = plastic

    def init(self, pretrained: dict[str, Tree], key: Key) -> tuple[dict[str, Tree], dict[str, Tree]]:
        return ({}, pretrained) if self.plastic else (pretrained, {})

    def weights(self, frozen: Tree, plastic: Tree, game: Array, known: Array) -> dict[str, Tree]:
        return frozen | plastic


FULL = Whole(plastic=True)
MODES: dict[str, Callable[[MethodConfig], Adapter]] = {
    "lora": Lora,
    "heads": lambda config: Whole(plastic=False),
    "full": lambda config: FULL,
    "per_game": Lora,  # one in each of the `Experts`
    "mixture": Lora,
}


def make(config: MethodConfig) -> Adapter:
    """From a run's whole configuration."""
    adapter = imports.part("adapt.mode", config.adapt.mode, MODES, config)
    if missing := [name for name in ("init", "weights") if not hasattr(adapter, name)]:
        raise InputError(f"adapt.mode={config.adapt.mode} returned no adapter: it lacks {', '.join(missing)}")
    return adapter


def _parts(model: Tree, names: tuple[str, ...] = ADAPTED) -> tuple[Tree, Tree]:
    """Those of these names, and the rest."""
    own = {name: part for name, part in model.items() if name in names}
    return own, {name: part for name, part in model.items() if name not in own}


def split(adapter: Adapter, model: Tree, key: Key, fixed_parts: tuple[str, ...] = ()) -> tuple[Tree, Tree]:
    """A pretrained model as frozen and plastic trees."""
    fixed, model = _parts(model, fixed_parts)
    own, rest = _parts(model)
    frozen, plastic = adapter.init(own, key)
    if strays := sorted({*frozen, *plastic} - set(ADAPTED)):
        raise ValueError(f"init must give dictionaries whose keys are among {ADAPTED}, got {strays[0]!r}")
    return fixed | frozen, rest | plastic


def assemble(adapter: Adapter, frozen: Tree, plastic: Tree, game: Array, known: Array) -> Tree:
    """The model that `split` took apart, for a batch's rows."""
    frozen, fixed = _parts(frozen)
    own, rest = _parts(plastic)
    return fixed | rest | adapter.weights(frozen, own, game, known)


def task_module(frozen: Tree, plastic: Tree) -> Tree:
    """All that `Networks.see` reads of the model."""
    return _parts(frozen | plastic, MODEL_PARTS)[1]


def begin_game(adapter: Adapter, plastic: Tree, game: Array) -> Tree:
    own, rest = _parts(plastic)
    return rest | getattr(adapter, "begin_game")(own, game)  # noqa: B009
