"""What a Minari dataset says of itself and of the environment that made it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokwm_jax.core.errors import InputError

FRAME_SKIP = 4


class Origin(NamedTuple):
    """None is what the dataset does not say."""

    env: str | None = None  # the environment's id
    game: str | None = None  # our name for it, if it is Atari's or MinAtar's
    actions: int | None = None
    unlike: str | None = None  # how its Atari differs from ours


def _frame_skip(spec: dict[str, Any]) -> Any:
    """The emulator's, times that of any wrapper that skips frames. A range is not one number."""
    skip = spec["kwargs"].get("frameskip", FRAME_SKIP)
    for wrapper in spec.get("additional_wrappers") or ():
        given = wrapper.get("kwargs") or {}
        skip = skip * given.get("frame_skip", given.get("skip", 1)) if isinstance(skip, int) else skip
    return skip


def _unlike(spec: dict[str, Any]) -> str | None:
    if (skip := _frame_skip(spec)) != FRAME_SKIP:
        return f"its frame skip is {skip}, and the agent's is {FRAME_SKIP}"
    return None


def _atari_name(given: dict[str, Any]) -> str:
    switches = [f":{key}={given[key]}" for key in ("mode", "difficulty") if given.get(key) is not None]
    return given["game"] + "".join(switches)


def origin(folder: Path) -> Origin:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= set(metadata):
        raise InputError(
            "it does not store its spaces, and Minari would run its environment's code to find them"
        )
    actions = json.loads(metadata["action_space"]).get("n")
    if not metadata.get("env_spec"):
        return Origin(actions=actions)
    spec = json.loads(metadata["env_spec"])
    if str(spec["entry_point"]).startswith("ale_py"):
        return Origin(spec["id"], _atari_name(spec["kwargs"]), actions, _unlike(spec))
    if str(spec["entry_point"]).startswith("minatar"):
        return Origin(spec["id"], f"minatar:{spec['kwargs']['game']}", actions)
    return Origin(spec["id"], None, actions)


def declared_bytes(folder: Path) -> dict[str, int]:
    """The size of each array in the dataset's HDF5 file, found without reading it."""
    import h5py

    sizes = {}

    def measure(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            sizes[name] = node.nbytes

    for path in folder.glob("*.hdf5"):
        with h5py.File(path) as file:
            file.visititems(measure)
    return sizes


def is_lossy(folder: Path) -> bool:
    """Minari compresses the spaces that it takes for pictures, unless told not to."""
    from minari.dataset.minari_storage import is_image_space
    from minari.serialization import deserialize_space

    metadata = json.loads((folder / "metadata.json").read_bytes())
    space = deserialize_space(metadata["observation_space"])
    parts = space.values() if isinstance(space, Mapping) else [space]
    return bool(metadata.get("jpeg_encoding", True)) and any(map(is_image_space, parts))
