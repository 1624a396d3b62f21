"""Telling a run of the `smoke` preset by its settings, since config.json names no preset."""

from tokwm_jax.analysis.runs import RunLogs
from tokwm_jax.core import settings

NOTICE = "The smoke preset only checks that every stage runs, so its scores mean nothing."

# Sizes that no other preset has. They are written out so that old runs are known if the preset changes.
MARKS = {
    "steps_per_game": 64,
    "evaluation.episodes": 2,
    "evaluation.max_steps": 100,
    "tokenizer.channels": 4,
    "model.hidden": 32,
    "policy.hidden": 32,
    "pretrain.steps_per_game": 256,
    "pretrain.model.updates": 16,
    "impala.channels": 2,
    "impala.hidden": 16,
    "ewc.batches": 2,
}


def is_smoke(run: RunLogs) -> bool:
    """Most of the marks suffice, because a run may have overridden some."""
    flat = settings.flatten(run.config)
    return 2 * sum(flat.get(key) == value for key, value in MARKS.items()) > len(MARKS)
