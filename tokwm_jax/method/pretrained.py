"""What pretraining hands to stage 2."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tokwm_jax.core import reward_scale, settings, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.reward_scale import RewardScale
from tokwm_jax.core.types import Tree
from tokwm_jax.method.config import MethodConfig
from tokwm_jax.method.networks import Networks
from tokwm_jax.models import families
from tokwm_jax.runtime import checkpoint
from tokwm_jax.stored.settings import as_asked
from tokwm_jax.tokenizers import kinds

FOLDER = "pretrained"  # inside a pretraining folder

# The settings that give the weights their shape or meaning. The free ones affect only training or sampling.
_BINDING = ("tokenizer.", "conditioner.", "model.", "targets.focal_")
_FREE = ("model.dropout", "model.temperature", "conditioner.id_dropout")


class Weights(NamedTuple):
    tokenizer: Tree
    model: Tree
    scale: RewardScale


class PretrainedModel(NamedTuple):
    weights: Weights
    games: tuple[str, ...]  # in the order of the id embeddings and reward scales
    steps: int  # of random play, over all games


def reads_extra(config: MethodConfig) -> bool:
    """Whether pretraining may depend on the user's own settings. Their tokenizer or family may read any."""
    return config.tokenizer.kind not in kinds.KINDS or families.kind_of(config) not in families.KINDS


def _binding(config: MethodConfig) -> dict[str, Any]:
    flat = settings.flatten(dataclasses.asdict(config))
    groups = (*_BINDING, "extra.") if reads_extra(config) else _BINDING
    return {key: value for key, value in flat.items() if key.startswith(groups) and key not in _FREE}


def shapes(config: MethodConfig, games: int) -> Weights:
    networks = Networks(config, games)
    return jax.eval_shape(
        lambda key: Weights(
            networks.init_tokenizer(key), networks.init_model(key), reward_scale.initial(games)
        ),
        streams.key(0, "shapes"),
    )


def zeros(shapes: Weights) -> Weights:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def save(folder: Path, pretrained: PretrainedModel, config: MethodConfig) -> None:
    facts = {"games": pretrained.games, "steps": pretrained.steps, "settings": _binding(config)}
    checkpoint.write(folder / FOLDER, pretrained.weights, facts)


def origin(model: PretrainedModel) -> dict[str, Any]:
    return {"sha256": checkpoint.digest(model.weights), "games": list(model.games), "steps": model.steps}


def find(folder: Path) -> Path | None:
    """In a pretraining folder, an export, or a run that did its own pretraining."""
    places = [folder / FOLDER, folder / "pretrain" / FOLDER]
    if folder.name == FOLDER:
        places.append(folder)
    return next(filter(Path.is_dir, places), None)


def load(folder: Path, config: MethodConfig) -> PretrainedModel:
    path = find(folder)
    if path is None:
        problem = "holds no finished pretraining" if folder.exists() else "does not exist"
        raise InputError(f"the pretrained folder {folder} {problem}")
    arrays, facts = checkpoint.read(path)
    binding = _binding(config)
    if different := settings.differences(as_asked(facts["settings"], binding), binding):
        raise InputError(f"the pretrained model in {folder} does not fit: {'; '.join(different.values())}")
    weights = checkpoint.fill(shapes(config, len(facts["games"])), arrays)
    return PretrainedModel(weights, tuple(facts["games"]), facts["steps"])


def for_games(pretrained: PretrainedModel, games: Sequence[str], seed: int) -> Weights:
    """The weights with a row for each of `games`, found by name. An unseen game gets a fresh row."""
    tokenizer, model, scale = pretrained.weights
    ids = model["conditioner"]["ids"]["embedding"]

    def rows(table: Tree, fresh: np.ndarray) -> np.ndarray:
        known = dict(zip(pretrained.games, np.asarray(table), strict=True))
        return np.array([known.get(game, row) for game, row in zip(games, fresh, strict=True)], np.float32)

    width = ids.shape[1]
    fresh_ids = streams.generator(seed, "ids").normal(0, width**-0.5, (len(games), width))
    conditioner = {**model["conditioner"], "ids": {"embedding": rows(ids, fresh_ids)}}
    scale = jax.tree.map(lambda table: rows(table, np.zeros(len(games))), scale)
    return Weights(tokenizer, {**model, "conditioner": conditioner}, scale)
