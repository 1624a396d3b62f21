"""A checkpoint's arrays in today's terms. They are named by their paths in the tree that was stored."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tokwm_jax.runtime import files

Arrays = dict[str, np.ndarray]

# Format 1 stored each of Adam's moments as one vector for a whole group of parameters.
_MOMENT = re.compile(r"(?P<optimiser>.+)/inner_states/(?P<group>[^/]+)/inner_state/0/[mn]u/(?P=group)")
# The end of an optimiser's name, and the places where the parameters that it trained may lie.
_TRAINED = {
    "model/1": ("agent/params/plastic", "agent/params/experts/0/plastic"),
    "policy/1": ("agent/params/policy", "agent/params/experts/0/policy"),
    "optimiser/1": ("plastic",),
    "optimiser": ("params",),
}


def migrated(arrays: Arrays, version: float, checkpoint: Path) -> Arrays:
    arrays = _for_look_alikes(arrays) | arrays
    if version >= 2:
        return arrays
    margins = {f"{place}margin": np.zeros((), np.float32) for place in _sprite_tokenizers(arrays)}
    result = margins  # release 0.1.0 broke ties between cells with none
    config = checkpoint.parent.parent.parent / "config.json"  # of checkpoints/latest/N
    has_moments = checkpoint.parent.name == "latest" and config.exists()
    own_adapter = has_moments and ":" in files.read_json(config).get("adapt", {}).get("mode", "")
    for name, array in arrays.items():
        # Names do not tell the order of a user's own tree, so its moments are left for it to cut.
        is_users = own_adapter and "/model/" in name and name.endswith(("/trunk", "/token_head"))
        result |= {name: array} if is_users else _by_leaf(name, arrays) or {name: array}
    return result


def as_hashed(arrays: Arrays) -> Arrays:
    """Without what `migrated` adds to weights, so that they keep the hash by which other files name them."""
    margins = (f"{place}margin" for place in _sprite_tokenizers(arrays))
    motions = (name for name in arrays if name.endswith("/memory/usual_motion"))
    added = {name for name in (*margins, *motions) if name in arrays and not arrays[name].any()}
    return {name: array for name, array in arrays.items() if name not in added}


def _for_look_alikes(arrays: Arrays) -> Arrays:
    """Experts were once told apart by pictures alone. These say that their models have had no say yet."""
    added = {f"{name}_motion": np.zeros((), np.float32) for name in arrays if name.endswith("/memory/usual")}
    if "agent/host/expert" in arrays and added:
        added["agent/host/first_tried"] = arrays["agent/host/expert"].copy()
        added |= {"agent/host/trial": np.array(0), "agent/host/doubts": np.zeros(20)}
    if "carry/0/history/first" in arrays and added:  # it was a pair, of an expert's own and the evidence
        own = [name for name in arrays if name.startswith("carry/0/")]
        added |= {name.replace("carry/0/", "carry/own/"): arrays[name] for name in own}
        evidence = added["carry/standing/evidence"] = arrays["carry/1"]
        added["carry/standing/rivals"] = np.zeros(evidence.shape, bool)
        added["carry/standing/misfit"] = np.zeros_like(evidence)
        added["carry/actions"] = np.zeros(arrays["carry/0/history/first"].shape, np.int32)
    return added


def _sprite_tokenizers(arrays: Arrays) -> Iterator[str]:
    for name in arrays:
        place = name.removesuffix("spread")
        if place != name and f"{place}colours" in arrays and f"{place}used" not in arrays:
            yield place


def _by_leaf(name: str, arrays: Arrays) -> Arrays:
    """If that array is such a vector, its pieces. The checkpoint's parameters, sorted, say where to cut."""
    if not (moment := _MOMENT.fullmatch(name)):
        return {}
    places = [place for end, own in _TRAINED.items() if moment["optimiser"].endswith(end) for place in own]
    for place in places:
        group = f"{place}/{moment['group']}"
        leaves = sorted(
            (key for key in arrays if f"{key}/".startswith(f"{group}/")), key=lambda key: key.split("/")
        )
        sizes = [arrays[leaf].size for leaf in leaves]
        if leaves and sum(sizes) == arrays[name].size:
            pieces = np.split(arrays[name], np.cumsum(sizes)[:-1])
            return {
                name + leaf.removeprefix(group): piece.reshape(arrays[leaf].shape)
                for leaf, piece in zip(leaves, pieces, strict=True)
            }
    return {}
