"""`laptop` on StarGunner alone, with one change at a time: `tokwm sweep experiments/departures.py`."""

from typing import Any


def get_study() -> dict[str, Any]:
    arms = {
        "laptop": {},
        "no_dream": {"imagine.actor_weight": 0.0},
        "no_real": {"imagine.real.batch": 0},
        "no_life_loss": {"env.life_loss_ends_episode": False},
        "full": {"adapt.mode": "full"},
    }
    overrides = {
        "games": "StarGunner",
        "steps_per_game": 96_000,
        "evaluation.episodes": 2,  # only the just-trained and blindfolded scores are read
        "evaluation.just_trained_episodes": 32,
    }
    return {"config": "laptop", "seeds": [100], "pretraining_seed": 100, "overrides": overrides, "arms": arms}
