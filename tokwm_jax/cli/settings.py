"""The `settings` command: each key, its value and its meaning."""

import argparse
import dataclasses
import json
from collections.abc import Mapping

from tokwm_jax.core import settings
from tokwm_jax.core.errors import unknown
from tokwm_jax.runs.config import FIELDS, resolve


def _meaning(key: str, value: object) -> str:
    if key not in FIELDS:
        return "your own"
    rule, default = FIELDS[key].metadata["rule"], FIELDS[key].default
    source = "CORA" if key.startswith(("impala.", "ewc.", "clear.")) else "the paper"
    stated = f"as in {source}" if value == default else f"{source} has {json.dumps(default)}"
    return f"{rule.describe()} ({stated})" if rule.stated else rule.describe()


def run(options: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    values, word = (
        settings.flatten(dataclasses.asdict(resolve(options.config, overrides))),
        options.word.lower(),
    )
    meanings = {key: _meaning(key, value) for key, value in values.items()}
    found = [key for key in values if word in f"{key} {meanings[key]}".lower()]
    if not found:
        raise unknown("setting", options.word, FIELDS)
    if options.json:
        print(json.dumps({key: {"value": values[key], "meaning": meanings[key]} for key in found}, indent=2))
        return
    for key in found:
        print(f"{key} = {json.dumps(values[key])}\n    {meanings[key]}")
