"""Keeping the copies of the weights equal.

Devices share gradients, not weights. GPUs that pick different kernels round the same step differently, and
nothing in training would bring them together again.
"""

import logging
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils

from tokwm_jax.core import devices
from tokwm_jax.core.types import Tree
from tokwm_jax.runtime import hosts

log = logging.getLogger(__name__)


def _checksums(tree: Tree) -> np.ndarray:
    """One for each of this host's devices."""
    sums = [0] * jax.local_device_count()
    for leaf in jax.tree.leaves(tree):
        for index, copy in enumerate(leaf.addressable_shards):
            sums[index] = zlib.crc32(np.asarray(copy.data).tobytes(), sums[index])
    return np.array(sums, np.uint32)


def realigned(tree: Tree) -> Tree:
    """Replicated state, with the first device's copy in the place of any that differs. All hosts call it."""
    if jax.device_count() == 1:
        return tree
    sums = hosts.gather(_checksums(tree))
    if not (drifted := np.argwhere(sums != sums[0, 0]).tolist()):
        return tree
    log.warning(
        "the weights on host %d, device %d have drifted from the first device's; all go on from that one's",
        *drifted[0],
    )
    first = jax.device_get(devices.first_copy(tree))
    return devices.replicate(multihost_utils.broadcast_one_to_all(first) if hosts.count() > 1 else first)
