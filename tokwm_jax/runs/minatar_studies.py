"""The studies of continual learning on MinAtar, at 20,000 real steps a game."""

from typing import Any

from tokwm_jax.runs import grids
from tokwm_jax.runs.presets import SHARED

Study = dict[str, Any]

SEEDS = [0, 1, 2, 3, 4]
BREAKOUT, INVADERS, ASTERIX = "minatar:breakout", "minatar:space_invaders", "minatar:asterix"
# The method spends the other 8,000 steps of a game on pretraining.
_METHOD: dict[str, Any] = {"steps_per_game": 12_000, "evaluation.max_steps": 2500, "clip_steps": 0}
_BASELINE: dict[str, Any] = {"steps_per_game": 20_000, "evaluation.every": 10_000}

# Every baseline tries these, each with both values of a setting of its own.
_SEARCHED: dict[str, list[Any]] = {"impala.replays": [0, 3, 11], "impala.rate": [1.5e-3, 5e-3]}
_OWN_SEARCH: dict[str, dict[str, list[Any]]] = {
    "impala": {"impala.discount": [0.9, 0.97]},
    "ewc": {"ewc.weight": [3e4, 1e6]},
    "online_ewc": {"ewc.online_weight": [175.0, 1e5]},
    "progress_compress": {"ewc.compress_weight": [3e3, 1e6]},
    "clear": {"clear.policy_weight": [0.1, 0.5]},
}
# The best trial of each.
TUNED: dict[str, dict[str, Any]] = {
    "impala": {"impala.replays": 3, "impala.rate": 5e-3, "impala.discount": 0.97},
    "ewc": {"impala.replays": 3, "impala.rate": 5e-3, "ewc.weight": 3e4},
    "online_ewc": {"impala.replays": 3, "impala.rate": 5e-3, "ewc.online_weight": 1e5},
    "progress_compress": {"impala.replays": 11, "impala.rate": 5e-3, "ewc.compress_weight": 1e6},
    "clear": {"impala.replays": 0, "impala.rate": 5e-3, "clear.policy_weight": 0.1},
}


def baseline_search() -> Study:
    """Twelve trials for each baseline, on a tuning seed."""
    arms: dict[str, dict[str, Any]] = {}
    for name, own in _OWN_SEARCH.items():
        arms |= grids.crossed({name: {"agent": name}}, _SEARCHED | own)
    brief = {"every": 0, "episodes": 1, "just_trained_episodes": 0, "final_episodes": 64, "controls": False}
    overrides = _METHOD | _BASELINE | {f"evaluation.{key}": value for key, value in brief.items()}
    return {"config": "minatar", "seeds": [100], "arms": arms, "overrides": overrides}


def minatar() -> Study:
    """Three games in turn. `tokwm` is the paper's design, and `mixture` is told nothing."""
    paper = SHARED | {"pretrain.model.updates": 4000, "imagine.updates": 10}
    arms: dict[str, dict[str, Any]] = {
        "tokwm": paper,
        "no_rehearsal": paper | {"imagine.games": "current"},
        "per_game": {},
        "mixture": {"adapt.mode": "mixture", "env.actions": "full", "budgets": [12_800, 9600, 13_600]},
        "dreamed": paper | {"rehearsal.starts": 256},
        **{name: {"agent": name, **_BASELINE, **own} for name, own in TUNED.items()},
        "random": {"agent": "random"},
    }
    longer: dict[str, Any] = {"steps_per_game": 200_000, "evaluation.every": 100_000}
    longer |= {"impala.discount": 0.97, "impala.entropy_weight": 0.01, "clear.policy_weight": 0.03}
    arms |= {f"{name}_10x": {"agent": name, **longer} for name in ("impala", "clear")}
    overrides = _METHOD | {"evaluation.every": 6000}
    return {"config": "minatar", "seeds": SEEDS, "arms": arms, "overrides": overrides}


def plasticity() -> Study:
    """What the model forgets when it trains on the current game alone, and how soon it learns one that its
    pretraining never saw. Each `MODE_fresh` meets that game straight after pretraining."""
    arms: dict[str, dict[str, Any]] = {mode: {"adapt.mode": mode} for mode in ("lora", "heads", "full")}
    arms |= {f"{mode}_fresh": own | {"games": BREAKOUT} for mode, own in arms.items()}
    overrides = _METHOD | {
        # Unseen, Asterix is not learned in so few steps, so it could not show how soon a game is.
        "games": [ASTERIX, INVADERS, BREAKOUT],
        "pretrain.games": [ASTERIX, INVADERS],
        "adapt.games": "current",
        "evaluation.every": 1000,
        "evaluation.episodes": 16,
        "evaluation.just_trained_episodes": 64,
        "evaluation.final_episodes": 64,
    }
    return {"config": "quick", "seeds": SEEDS, "arms": arms, "overrides": overrides}


def plasticity_paper() -> Study:
    """What the paper's own networks forget of the first of two games, without its replay."""
    arms: dict[str, dict[str, Any]] = {mode: {"adapt.mode": mode} for mode in ("lora", "heads", "full")}
    return {"config": "paper_small", "seeds": SEEDS, "arms": arms, "overrides": {"adapt.games": "current"}}


def look_alikes() -> Study:
    """A, B, A, where B looks the same as A. The mixture is told nothing."""
    arms = {
        kind: {"games": [INVADERS, f"{INVADERS}:{kind}=reversed", INVADERS]}
        for kind in ("controls", "rewards")
    }
    overrides = {
        "budgets": [9600, 8000, 3200],
        "pretrain.games": [INVADERS],
        "adapt.mode": "mixture",
        "env.actions": "full",
        "pretrain.model.updates": 2000,
        "imagine.updates": 4,
        "evaluation.max_steps": 2500,
        "clip_steps": 0,
    }
    return {"config": "minatar", "seeds": SEEDS, "arms": arms, "overrides": overrides}
