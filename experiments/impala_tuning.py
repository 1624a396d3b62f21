"""IMPALA's settings for a small budget on Atari: `tokwm sweep experiments/impala_tuning.py`."""

from typing import Any

# Discount, entropy weight and learning rate.
TRIED = [(0.99, 0.01, 7e-4), (0.97, 0.03, 7e-4), (0.97, 0.01, 3e-4)]


def get_study() -> dict[str, Any]:
    arms = {
        f"discount{discount}_entropy{entropy}_rate{rate}": {
            "impala.discount": discount,
            "impala.entropy_weight": entropy,
            "impala.rate": rate,
        }
        for discount, entropy, rate in TRIED
    }
    overrides = {
        "agent": "impala",
        "games": ("Krull", "Hero", "MsPacman"),
        "steps_per_game": 96_000,
        "evaluation.controls": False,
        "evaluation.episodes": 2,  # only the just-trained scores are read
        "evaluation.just_trained_episodes": 12,
        "evaluation.max_steps": 2500,
    }
    return {"config": "laptop", "seeds": [100], "overrides": overrides, "arms": arms}
