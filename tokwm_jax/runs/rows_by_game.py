"""Moves the method's arrays that have a row for each game into a grown run's, which has more games."""

import re

import numpy as np

from tokwm_jax.core.errors import InputError

# Parts of the names of the method's arrays that have a row for each game.
BY_GAME = ("/ids/embedding", "/scale/magnitude", "/scale/weight", "/played", "host/starts/", "host/ended")

Arrays = dict[str, np.ndarray]  # by their names in an `AgentState`


def carry_over(new: Arrays, old: Arrays, played: int) -> Arrays:
    """Fills those of the method's arrays whose shape follows the games, and gives the others.

    The games played so far have the first rows, in both runs.
    """
    others: Arrays = {}
    for name, array in new.items():
        ring = re.match(r"(host(/replay)?)/(rows/|priority|log_prob|written)", name)
        if name not in old:
            others |= {} if name.startswith("params/experts/") else {name: array}
        elif ring:
            _rewind(
                array,
                old[name],
                old[f"{ring[1]}/written"][:played],
                *(x[f"{ring[1]}/priority"] for x in (new, old)),
            )
        elif any(part in name for part in BY_GAME) and array.shape[1:] == old[name].shape[1:]:
            array[:played] = old[name][:played]
        else:
            others[name] = array
    return others


def _rewind(new: np.ndarray, old: np.ndarray, written: np.ndarray, *rings: np.ndarray) -> None:
    """Lays each game's newest rows from the start of its new ring, which may have another length."""
    (_, envs, room), (_, had, length) = (ring.shape for ring in rings)
    if envs != had:
        raise InputError(
            f"the replay holds {had} streams of each game; keep env.count and hosts as they were"
        )
    for game, count in enumerate(written):
        kept = min(count, room, length)
        if new.ndim == 1:
            new[game] = kept
        else:
            new[game, :, :kept] = old[game][:, np.arange(count - kept, count) % length]
