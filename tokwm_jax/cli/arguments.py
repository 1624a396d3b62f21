"""The command line's grammar. It imports nothing slow, so that help is quick."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from tokwm_jax import __version__
from tokwm_jax.core import limits
from tokwm_jax.core.errors import InputError
from tokwm_jax.runs.presets import PRESETS
from tokwm_jax.runtime import shipped

OVERRIDE = "--config."
COMMANDS = {
    "pretrain": "collect random play, then train the tokenizer and the world model",
    "continual": "play the game sequence, then report; pretrains first unless given --pretrained",
    "sweep": "run a study of arms x seeds, here or on SLURM",
    "report": "tables and plots from the logs of one run, or a comparison of many",
    "evaluate": "score a saved run, and record it playing",
    "play": "play inside a run's world model, or watch its agent",
    "diagnose": "which link of a run fails first: tokens, actions, rewards, dreams or policy",
    "export": "write a run's weights alone, to share",
    "settings": "list the keys of a configuration, with their values and meanings",
}
TRAINING = ("pretrain", "continual", "sweep")
CONFIGURED = (*TRAINING, "settings")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _path(text: str) -> Path:
    if not text:  # most likely an unset shell variable, and not a wish to write into the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise argparse.ArgumentTypeError(f"{text} names no user's home folder") from error


def _run(text: str) -> Path:
    try:
        return shipped.folder(_path(text))
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _at_least(least: int, most: int | None = None) -> Callable[[str], int]:
    def whole(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
        if most is not None and int(text) > most:
            raise argparse.ArgumentTypeError(f"expected at most {most:,}, got {text!r}")
        return int(text)

    return whole


def _minutes(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 10**6:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0 and up to a million, got {text!r}")


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("the list is empty")
    return names


def build_parser() -> Parser:
    description = "Exit status: 0 finished, 2 bad input, anything else unfinished."
    parser = Parser(prog="tokwm", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tokwm-jax {__version__}")
    commands, add = parser.add_subparsers(dest="command", required=True), {}
    for name, purpose in COMMANDS.items():
        epilog = "Change any setting with --config.KEY=VALUE, as in --config.games=Hero,Krull."
        epilog += " `tokwm settings` lists them."
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog * (name in CONFIGURED), allow_abbrev=False
        )
        add[name] = command.add_argument

    for flag in add["pretrain"], add["continual"]:
        flag(
            "--config",
            help=f"a preset ({', '.join(PRESETS)}), a Python file or a run's config.json; "
            "without it, --workdir goes on by its own settings",
        )
        flag("--workdir", type=_run, help="the run's folder; by default runs/CONFIG")
        flag("--dry-run", action="store_true", help="print sizes, steps, work, memory and disk, then stop")
        flag("--json", action="store_true", help="with --dry-run: print JSON, and nothing else")
        flag("--coordinator", metavar="ADDRESS:PORT", help="with several hosts: host 0's")
        flag(
            "--bind",
            metavar="ADDRESS",
            help="with several hosts: the address on which host 0 listens; by default the coordinator's",
        )
        flag("--host", type=int, help="with several hosts: this one's number, from 0")
    add["pretrain"](
        "--data", type=_path, metavar="PATH", help="your own episodes: .npz files or a Minari dataset"
    )
    flag = add["continual"]
    flag("--pretrained", type=_run, help="the --workdir of a finished pretraining, or shipped:atari")
    flag(
        "--from",
        dest="source",
        type=_run,
        metavar="RUN",
        help="go on from this run's agent, by default with its settings",
    )
    flag("--checkpoint", help="with --from: best or after_game_N, for their weights alone")

    flag = add["sweep"]
    flag(
        "study",
        type=_path,
        metavar="STUDY",
        help="one of ours, such as imagination, or a Python file that defines get_study()",
    )
    flag("--workdir", type=_path, help="the study's folder; by default runs/studies/STUDY")
    flag("--arms", action="append", default=[], metavar="A,B", help="only these")
    flag("--seeds", type=_names, default=[], metavar="0,1", help="these, in the place of the study's")
    flag("--jobs", type=_at_least(1, limits.JOBS), default=1, help="runs at once on this machine (default 1)")
    flag("--status", action="store_true", help="only show the state of each run")
    flag("--slurm", action="store_true", help="submit the unfinished runs as SLURM arrays")
    flag(
        "--sbatch",
        default="",
        metavar="FLAGS",
        help='more for sbatch, as in --sbatch="--gres=gpu:1 -c 8 -t 240"',
    )
    flag(
        "--dry-run",
        action="store_true",
        help="check the study, give its cost and, with --slurm, write its scripts",
    )

    for name in (*TRAINING, "evaluate", "play", "diagnose", "export"):
        add[name]("--trust-code", action="store_true", help="import the modules that stored settings name")
    for name in TRAINING:
        add[name]("--minutes", type=_minutes, metavar="N", help="save and stop in time for this limit")

    flag = add["report"]
    flag(
        "runs",
        nargs="+",
        type=_run,
        metavar="RUN",
        help="a run's folder, a folder with runs below it, or ours, as published:STUDY",
    )
    flag("--out", type=_path, help="where the files go; by default report/ in the folder that holds the runs")
    flag(
        "--cora", action="store_true", help="CORA's smoothing over 20 evaluations, and its pooled normaliser"
    )
    flag(
        "--label",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="what the tables and figures call an arm or a game; once for each",
    )

    for flag in add["evaluate"], add["play"], add["diagnose"], add["export"]:
        flag("run", type=_run, metavar="RUN", help="a run's folder, or shipped:atari")
        flag("--checkpoint", default="latest", help="latest (the default), best or after_game_N")
    for flag in add["evaluate"], add["play"]:
        flag("--games", type=_names, metavar="A,B", help="by default the run's; evaluate takes others too")
        flag("--seed", type=_at_least(0), default=0, help="of the environments and the sampling (default 0)")
    flag = add["evaluate"]
    flag(
        "--episodes",
        type=_at_least(1, limits.EPISODES),
        help="of each game; by default as many as the run's last evaluation has",
    )
    flag(
        "--max-steps",
        type=_at_least(2, limits.STEPS),
        help="of an episode; by default the run's evaluation.max_steps",
    )
    flag(
        "--mode",
        choices=("aware", "agnostic"),
        help="with the task id, where the agent takes one, or without",
    )
    flag("--video", type=_path, metavar="FILE", help="record each game's first episode, as .gif or .mp4")
    flag(
        "--record",
        type=_path,
        metavar="PATH",
        help="a new folder for each episode as .npz, for pretrain --data",
    )
    flag = add["play"]
    flag("--video", type=_path, metavar="FILE", help="write a .gif or .mp4 in the place of opening a window")
    flag(
        "--steps",
        type=_at_least(1, limits.FRAMES),
        help="frames of each game in a video (default 150), or until the window closes",
    )
    flag(
        "--follow", type=_at_least(1), default=15, help="steps that the dream follows real play (default 15)"
    )
    flag("--fps", type=_at_least(1), default=15, help="frames a second in the window (default 15)")
    flag = add["diagnose"]
    flag(
        "--steps",
        type=_at_least(1, limits.FRAMES),
        default=8000,
        help="of each game, by each player (default 8000)",
    )
    flag("--out", type=_path, help="where the files go; by default RUN/diagnostics/CHECKPOINT")
    flag("--forgetting", action="store_true", help="only the model's loss on each game, after each later one")

    flag = add["export"]
    flag("--out", type=_path, help="a new folder; by default RUN/export")
    flag("--half", action="store_true", help="round the agent's weights to 16 bits, for half the size")
    flag(
        "--pretrained",
        type=_run,
        help="the run's pretrained model, to include it if the run does not hold it",
    )
    flag = add["settings"]
    flag("word", nargs="?", default="", metavar="WORD", help="only those whose key or meaning holds this")
    flag("--config", default="paper", help="a preset, a Python file or a run's config.json (default paper)")

    for name in ("sweep", "report", "evaluate", "diagnose", "settings"):
        add[name]("--json", action="store_true", help="print JSON, and nothing else")
    return parser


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
        overrides[key if key.startswith("extra.") else key.replace("-", "_")] = value
    return rest, overrides
