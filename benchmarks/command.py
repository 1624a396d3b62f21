"""What the benchmark commands share: their options, the set-up that they state, and their output."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from tokwm_jax.cli.arguments import Parser, split_overrides
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError, RunError
from tokwm_jax.runs import agents, trust
from tokwm_jax.runs.config import Config, resolve
from tokwm_jax.runtime import allocator, files

Result = dict[str, Any]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def parser(name: str, description: str | None, preset: str | None = None) -> Parser:
    epilog = "Change any setting with --config.KEY=VALUE. Use an idle machine."
    made = Parser(f"python -m benchmarks.{name}", description=description, epilog=epilog, allow_abbrev=False)
    made.add_argument("--config", required=not preset, default=preset, help="a preset or a Python file")
    made.add_argument(
        "--rounds", type=positive, default=5, help="turns that each timing gets (default %(default)s)"
    )
    made.add_argument("--json", action="store_true", help="print the figures as JSON")
    made.add_argument("--trust-code", action="store_true", help="import the modules that a config.json names")
    return made


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def processor() -> str:
    """Its name and its widest vectors. A virtual machine may give no more of the name than the maker's."""
    if not (info := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    facts = {
        name.strip(): text.strip()
        for name, _, text in (x.partition(":") for x in info.read_text().splitlines())
    }
    flags = facts.get("flags", "").split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else platform.machine()
    family = f", family {facts['cpu family']} model {facts['model']}" if "cpu family" in facts else ""
    return f"{facts.get('model name', 'CPU')} ({vectors}{family})"


def _setup(config: Config) -> Result:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "processor": processor(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cores": cores,
        "dtype": devices.compute_dtype(config.precision).name,
        "attention": agents.attention_kernel(config, pretraining=True),
        "context": config.model.window,
        "horizon": config.imagine.horizon,
        "python": platform.python_version(),
        "jax": metadata.version("jax"),
    }


def ranged(figure: Mapping[str, float], form: str = ",.1f") -> str:
    return f"{figure['median']:{form}} ({figure['least']:{form}} to {figure['most']:{form}})"


def table(rows: Mapping[str, Result]) -> str:
    """Of what `timing.figures` gives. A row of rollouts also has their `horizon`."""
    dreams = all("horizon" in row for row in rows.values())
    rates = ["rollouts/s", "steps/s"] if dreams else ["items/s"]
    cells = [["median (least to most)", "batch", "ms", *rates, "of the matmul rate", "peak MB"]]
    for name, row in rows.items():
        rate = row["per_s"]["median"]
        steps = [f"{rate * row['horizon']:,.0f}"] if dreams else []
        timed = ranged(row["ms"]), f"{rate:,.2f}", *steps, ranged(row["matmul_fraction"], ".0%")
        cells.append([name, str(row["batch"]), *timed, f"{row['peak_mb']:,}" if "peak_mb" in row else ""])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells
    )


def main(
    options: Parser,
    measure: Callable[[Config, argparse.Namespace], Result],
    describe: Callable[[Result], str],
) -> None:
    try:
        rest, overrides = split_overrides(sys.argv[1:])
        given = options.parse_args(rest)
        config = resolve(given.config, overrides)
        trust.check(config, given.config, given.trust_code, trust.named(config, given.config, overrides))
        allocator.keep_freed_memory()
        devices.share()  # with PyTorch
        devices.select(config.platform)
        devices.cache_compilations()
        setup = given.setup = {"config": given.config, **overrides, **_setup(config), "rounds": given.rounds}
        with devices.products(config.precision):
            result = measure(config, given)
    except (InputError, RunError) as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    if given.json:
        print(json.dumps({"format": files.FORMAT, "setup": setup, **result}))
    else:
        print(", ".join(f"{name} {value}" for name, value in setup.items()), describe(result), sep="\n\n")
    if result.get("failed"):
        sys.exit(1)
