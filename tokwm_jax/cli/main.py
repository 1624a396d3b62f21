"""The `tokwm` command. Exit status: 0 finished, 2 bad input, anything else unfinished."""

import gc
import importlib
import logging
import signal
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tokwm_jax.cli.arguments import COMMANDS, CONFIGURED, TRAINING, build_parser, split_overrides
from tokwm_jax.core.errors import InputError, RunError, unknown
from tokwm_jax.runtime import allocator, files, interrupt

RESUME = "Run the same command again to continue."


class AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def run(arguments: Sequence[str]) -> None:
    rest, overrides = split_overrides(arguments)
    if rest and not rest[0].startswith("-") and rest[0] not in COMMANDS:
        raise unknown("command", rest[0], COMMANDS)
    options = build_parser().parse_args(rest)
    if overrides and options.command not in CONFIGURED:
        raise InputError(f"{options.command} takes no --config overrides; it reads each run's config.json")

    # The import waits until here, so that help is quick and `report` needs no JAX.
    module = "tokwm_jax.cli." + ("train" if options.command in ("pretrain", "continual") else options.command)
    if options.command in TRAINING:
        with interrupt.deferred_signals(), interrupt.time_limit(options.minutes):
            interrupt.follow_parent()
            importlib.import_module(module).run(options, overrides)
    elif options.command in CONFIGURED:
        importlib.import_module(module).run(options, overrides)
    else:
        importlib.import_module(module).run(options)


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("tokwm_jax")
    log.handlers, log.propagate = [AboveBars()], False
    log.setLevel(logging.INFO)
    # Orbax logs a traceback for each error that it raises.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    gc.set_threshold(50_000)  # by default, collecting takes a fifth of importing and tracing
    allocator.keep_freed_memory()
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except (InputError, PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        return _fail(f"error: {error}", 2)
    except RunError as error:
        return _fail(f"error: {error}", 1)
    except interrupt.Interrupted as stop:
        return _fail(f"{stop}. {RESUME}", stop.status)
    except KeyboardInterrupt:
        return _fail(f"stopped without saving. {RESUME}", 128 + signal.SIGINT)
    except OSError as error:
        if error.errno in files.DISK_FULL:
            return _fail(
                f"error: the disk is full. The last checkpoint is kept: free some space. {RESUME}", 1
            )
        return _fail(f"error: {error}", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print("tokwm: " + " ".join(message.splitlines()), file=sys.stderr)
    return status
