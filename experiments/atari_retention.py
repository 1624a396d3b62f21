"""The baselines' retention weights on Atari: `tokwm sweep experiments/atari_retention.py`."""

from typing import Any

from experiments.arms import retention_weights

# From CORA's value to the `probe` preset's.
TRIED: dict[str, list[float]] = {
    "clear": [0.01, 0.2, 1],
    "ewc": [10_000, 100_000, 1_000_000],
    "online_ewc": [175, 1_750_000, 17_500_000_000],
    "progress_compress": [3000, 3_000_000, 3_000_000_000],
}


def get_study() -> dict[str, Any]:
    overrides = {
        "games": ("Krull", "Hero", "MsPacman"),
        "steps_per_game": 32_000,
        "evaluation.controls": False,
        "evaluation.episodes": 10,
        "evaluation.just_trained_episodes": 10,
        "evaluation.max_steps": 1500,
    }
    return {"config": "laptop", "seeds": [100], "overrides": overrides, "arms": retention_weights(TRIED)}
