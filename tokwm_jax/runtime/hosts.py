"""Several hosts, one process each. With one host, everything here is trivial.

Each host has its own environments, replay and folder, and a share of every batch. They meet in the updates
and in the functions below, which all hosts must call in the same order.
"""

import atexit
import contextlib
import logging
import math
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.runtime import interrupt

log = logging.getLogger(__name__)

SILENCE_SECONDS = 60  # after which a host counts as lost
GRACE_SECONDS = 3  # for the others to give their own messages, before host 0 takes the coordinator away


def check_address(hosts: int, host: int | None, coordinator: str | None, bind: str | None) -> None:
    if hosts == 1:
        if host or coordinator or bind:
            raise InputError("--host, --coordinator and --bind are for several hosts; set --config.hosts too")
        return
    if host is None or coordinator is None:
        raise InputError(f"hosts is {hosts}, so each process needs --coordinator ADDRESS:PORT and its --host")
    if not 0 <= host < hosts:
        raise InputError(f"--host must be from 0 to {hosts - 1}, got {host}")
    address, _, port = coordinator.rpartition(":")
    if not (address and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator must be host 0's ADDRESS:PORT, got {coordinator!r}")
    if bind is not None and not re.fullmatch(r"[\w.-]+|\[[\w:.%]+\]", bind):
        raise InputError(f"--bind must be an address without a port, such as 10.0.0.5 or [::], got {bind!r}")


def listening_address(coordinator: str, bind: str | None) -> str:
    """By default the coordinator's own address, and not every interface."""
    return f"{bind}:{coordinator.rpartition(':')[2]}" if bind else coordinator


@contextlib.contextmanager
def connected(
    hosts: int, host: int | None, coordinator: str | None, bind: str | None = None
) -> Iterator[None]:
    """Joins the other hosts. Must come before anything that starts JAX."""
    check_address(hosts, host, coordinator, bind)
    if coordinator is None:
        yield
        return
    log.info("Host %d of %d is waiting for the others at %s", host, hosts, coordinator)
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from us
    # Only host 0 writes the compilation cache. On a hit it would leave the others waiting for its share.
    os.environ["XLA_FLAGS"] = "--xla_gpu_shard_autotuning=false " + os.environ.get("XLA_FLAGS", "")
    with interrupt.immediate_signals():  # there is nothing to save yet, and the wait can be long
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=listening_address(coordinator, bind),
            heartbeat_timeout_seconds=SILENCE_SECONDS,
            shutdown_timeout_seconds=SILENCE_SECONDS,
        )
    try:
        with interrupt.agreed(lambda *numbers: gather(numbers).max(0)):
            yield
    except interrupt.Interrupted:
        raise  # all hosts have saved, and part in good order
    except BaseException as error:
        atexit.register(_leave, 2 if isinstance(error, InputError) else 1, 0 if host else GRACE_SECONDS)
        if "Gloo" in str(error) or "NCCL" in str(error):
            raise RunError(
                f"lost touch with another host; start all of them again to continue ({str(error)[:200]})"
            ) from error
        raise


def _leave(status: int, seconds: float) -> None:
    """Skips JAX's own exit, which would wait for hosts that are gone or waiting for us, and then abort."""
    sys.stdout.flush()
    time.sleep(seconds)
    os._exit(status)


def count() -> int:
    return jax.process_count()


def index() -> int:
    return jax.process_index()


def share(total: int) -> int:
    """This host's number of a batch's items, or of the environments."""
    return math.ceil(total / count())


def own_rows(whole: np.ndarray) -> np.ndarray:
    return np.split(whole, count())[index()]


def folder_of(host: int | None, top: Path) -> Path:
    return top / "hosts" / str(host) if host else top


def own(purpose: str) -> str:
    """A random stream's purpose, made this host's own."""
    return f"{purpose} on host {index()}" if index() else purpose


def own_generator(shared: np.random.Generator) -> np.random.Generator:
    """For drawing this host's data. `shared` stays the same on all hosts, as an update's key must."""
    return shared.spawn(count())[index()] if count() > 1 else shared


def gather(numbers: Any) -> np.ndarray:
    """[hosts, ...]. It also waits for the others. Between hosts, numbers have 32 bits."""
    return np.asarray(multihost_utils.process_allgather(np.asarray(numbers)) if count() > 1 else [numbers])


def joined(rows: np.ndarray) -> np.ndarray:
    """Every host's rows, end to end."""
    return np.concatenate(gather(rows)).astype(rows.dtype) if count() > 1 else rows


def wait() -> None:
    gather(0)


def require_same(text: str, what: str) -> None:
    hashes = gather(np.uint32(zlib.crc32(text.encode())))
    if different := np.flatnonzero(hashes != hashes[0]).tolist():
        raise InputError(f"host {different[0]} and host 0 differ in {what}")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A refusal on one host becomes one on all, so that none waits for it. The body must not meet them."""
    try:
        yield
    except (InputError, RunError, OSError):
        gather(True)
        raise
    if refused := np.flatnonzero(gather(False)).tolist():
        raise InputError(f"host {refused[0]} cannot go on; its output says why")
