"""The `export` command: a run's weights, and its scores, without its replay and optimisers."""

import argparse
import dataclasses
import json
import logging
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from tokwm_jax.analysis import runs
from tokwm_jax.core import devices
from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Tree
from tokwm_jax.method import pretrained
from tokwm_jax.runs import growth, saved, workdir
from tokwm_jax.runs.config import resolve
from tokwm_jax.runtime import checkpoint, files, shipped

log = logging.getLogger(__name__)


def rounded(params: Tree) -> Tree:
    """With each matrix at bfloat16's precision, which compresses to half. Tokens stay as they were."""

    def one(path: tuple[object, ...], x: np.ndarray) -> np.ndarray:
        kept = x.dtype != np.float32 or x.ndim < 2 or "tokenizer" in jax.tree_util.keystr(path)
        return x if kept else x.astype(jnp.bfloat16).astype(np.float32)

    return jax.tree.map_with_path(one, params)


def run(options: argparse.Namespace) -> None:
    source: Path = options.run
    out: Path = options.out or shipped.writable(source) / "export"
    if out.exists():
        raise InputError(f"{out} exists; give another --out")
    checkpoint.check_path(out)
    devices.share()
    loaded, model = saved.load(source, options.checkpoint, options.trust_code), None
    provenance = files.read_json(source / "provenance.json")
    if provenance.get("pretrained") or options.pretrained:
        if not options.pretrained and not pretrained.find(source):
            raise InputError(f"{source} does not hold its pretrained model; pass that as --pretrained")
        model = pretrained.load(options.pretrained or source, loaded.config)
        workdir.check_pretrained(source, pretrained.origin(model))
    with files.new_folder(out) as folder:
        config = resolve(str(source / "config.json"))  # as it was trained, and not as it was loaded
        files.write_json(folder / "config.json", workdir.without_paths(dataclasses.asdict(config)))
        half = options.half or provenance.get("exported", {}).get("half", False)
        exported = {"step": loaded.step, "half": half, "ancestor": growth.ancestor(source)}
        files.write_json(folder / "provenance.json", provenance | {"exported": exported})
        if loaded.step:  # so that a run which grows from it has its history
            rows = [row.as_logged() for row in runs.read(source).evaluations if row.step <= loaded.step]
            files.write_text(folder / "evaluations.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        params = rounded(loaded.params) if options.half else loaded.params
        checkpoint.write(folder / saved.EXPORTED, params, {"step": loaded.step})
        if model:
            pretrained.save(folder, model, loaded.config)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    held = f"step {loaded.step:,}" + (" and the pretrained model" if model else "")
    log.info("Wrote the weights of %s to %s (%.1f MB)", held, out, size / 1e6)
