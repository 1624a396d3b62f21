"""The `tokwm` command. Exit status: 0 finished, 2 bad input, anything else unfinished."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from tokwm_jax import __version__
from tokwm_jax.cli.presets import PRESETS
from tokwm_jax.core import files, interrupt
from tokwm_jax.core.errors import InputError, RunError, unknown

OVERRIDE = "--config."
RESUME = "Run the same command again to continue."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> Parser:
    parser = Parser(prog="tokwm", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tokwm-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in [
        ("pretrain", "collect random play, then train the tokenizer and the world model"),
        ("continual", "play the game sequence, then report; pretrains first unless given --pretrained"),
    ]:
        epilog = (
            "Change any setting with --config.KEY=VALUE, as in --config.games=Hero,Krull --config.seed=1."
        )
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        command.add_argument(
            "--config", required=True, help=f"a preset ({', '.join(PRESETS)}) or a Python file"
        )
        command.add_argument("--workdir", type=_path, help="the run's folder; by default runs/CONFIG")
        command.add_argument(
            "--dry-run", action="store_true", help="print sizes, steps, memory and disk, then stop"
        )
        command.add_argument("--coordinator", metavar="ADDRESS:PORT", help="with several hosts: host 0's")
        command.add_argument("--host", type=int, help="with several hosts: this one's number, from 0")
        if name == "continual":
            command.add_argument("--pretrained", type=_path, help="the --workdir of a finished pretraining")
    purpose = "tables and plots from a run's logs"
    report = commands.add_parser("report", help=purpose, description=purpose, allow_abbrev=False)
    report.add_argument("runs", nargs="+", type=_path, metavar="RUN", help="a run's folder")
    report.add_argument("--json", action="store_true", help="print the figures as JSON, and write nothing")
    report.add_argument("--out", type=_path, help="where the files go; by default RUN/report")
    purpose = "what a run's tokens, world model and task vector have learned, on fresh play"
    diagnose = commands.add_parser("diagnose", help=purpose, description=purpose, allow_abbrev=False)
    diagnose.add_argument("run", type=_path, metavar="RUN", help="a run's folder")
    diagnose.add_argument("--checkpoint", default="latest", help="latest (the default), best or after_game_N")
    diagnose.add_argument(
        "--steps", type=int, default=8000, help="of each game, by each player (default 8000)"
    )
    diagnose.add_argument("--json", action="store_true", help="print the figures as JSON")
    diagnose.add_argument(
        "--out", type=_path, help="where the files go; by default RUN/diagnostics/CHECKPOINT"
    )
    return parser


def _path(text: str) -> Path:
    if not text:  # most likely an unset shell variable, and not a wish to write into the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise argparse.ArgumentTypeError(f"{text} names no user's home folder") from error


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.key=value`, `--config.key value` and `--config.flag`, wherever they stand."""
    rest, overrides, words = [], {}, list(arguments)
    while words:
        word = words.pop(0)
        if not word.startswith(OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(OVERRIDE).partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
        # The shell splits an unquoted "Hero, Krull".
        while words and not words[0].startswith("--") and (value.endswith(",") or words[0].startswith(",")):
            value += words.pop(0)
        overrides[key.replace("-", "_")] = value
    return rest, overrides


class AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def run(arguments: Sequence[str]) -> None:
    rest, overrides = split_overrides(arguments)
    commands = ("pretrain", "continual", "report", "diagnose")
    if rest and not rest[0].startswith("-") and rest[0] not in commands:
        raise unknown("command", rest[0], commands)
    options = build_parser().parse_args(rest)
    if overrides and "config" not in options:
        raise InputError(f"{options.command} takes no --config overrides; it reads each run's config.json")

    # The imports wait until here, so that help is quick and `report` needs no JAX.
    if options.command == "report":
        from tokwm_jax.cli import report

        report.report(options.runs, options.json, options.out)
    elif options.command == "diagnose":
        from tokwm_jax.cli import diagnose

        diagnose.run(options)
    else:
        with interrupt.deferred_signals():
            from tokwm_jax.cli import train

            train.run(options, overrides)


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("tokwm_jax")
    log.handlers, log.propagate = [AboveBars()], False
    log.setLevel(logging.INFO)
    # Orbax logs a traceback for each error that it raises.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except (InputError, PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        return _fail(f"error: {error}", 2)
    except RunError as error:
        return _fail(f"error: {error}", 1)
    except interrupt.Interrupted as stop:
        return _fail(f"{stop}. {RESUME}", 128 + stop.number)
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
