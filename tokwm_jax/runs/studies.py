"""The studies that `tokwm sweep NAME` runs."""

from collections.abc import Callable
from typing import Any

from tokwm_jax.envs.minatar import GAMES
from tokwm_jax.runs.config import FIELDS
from tokwm_jax.runs.minatar_studies import (
    Study,
    baseline_search,
    look_alikes,
    minatar,
    plasticity,
    plasticity_paper,
)
from tokwm_jax.runs.presets import LADDER, LITERAL

BASELINES = ("impala", "ewc", "online_ewc", "progress_compress", "clear")


def table_4(for_baselines: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        "tokwm": {},
        "no_lora": {"adapt.mode": "heads"},
        "no_rehearsal": {"imagine.games": "current"},
        **{name: {"agent": name, **for_baselines} for name in BASELINES},
        "random": {"agent": "random"},
    }


def imagination() -> Study:
    """One game a run. The policy of `GAME_dreams` learns from dreams alone, and `GAME_real`'s from play."""
    real = {"imagine.batch": 0, "imagine.real.batch": 32, "imagine.updates": 1}
    real_model = {"adapt.batch": 8, "adapt.updates": 1}  # it uses the model only to find the player
    kinds: dict[str, dict[str, Any]] = {"dreams": {}, "real": real | real_model}
    arms = {
        f"{game}_{kind}": {"games": f"minatar:{game}", **changes}
        for game in GAMES
        for kind, changes in kinds.items()
    }
    overrides = {"adapt.updates": 3, "imagine.updates": 5, "pretrain.model.updates": 3000}
    overrides |= {"evaluation.episodes": 4, "clip_steps": 0}
    return {"config": "minatar", "seeds": [0, 1, 2], "arms": arms, "overrides": overrides}


def paper_small() -> Study:
    """The paper's own networks: one game a run, and then two in turn."""
    arms: dict[str, dict[str, Any]] = {"space_invaders_paper": {"games": "minatar:space_invaders"}}
    # A reward head on the action's slot pays for a ball that a dream has lost. And the policy settles early.
    arms["breakout_paper"] = {
        "games": "minatar:breakout",
        "steps_per_game": 64_000,
        "model.local_reward": True,
        "imagine.advantage_floor": 0.8,
        "imagine.critic_weight": 0.125,
    }
    # A fresh policy never crosses the road, and the chicken moves on every third step.
    arms["freeway_paper"] = {
        "games": "minatar:freeway",
        "steps_per_game": 48_000,
        "env.warm_up": 6400,
        "evaluation.episodes": 4,
        "evaluation.just_trained_episodes": 16,
        "tokenizer.codes": 192,
        "model.window": 3,
        "model.local_reward": True,
        "pretrain.hold": 64.0,
        "pretrain.model.reward_weight": 3.0,
        "adapt.reward_weight": 3.0,
        "adapt.updates": 2,
        "imagine.horizon": 5,
        "imagine.batch": 48,
        "imagine.eventful": 0.1,
        "imagine.critic_weight": 1.0,
        "imagine.advantage_floor": 0.15,
    }
    # On plain pixel error, the codes would go to the ring and not to the boxers.
    arms["Boxing_paper"] = {
        "games": "Boxing",
        "tokenizer.decoder_context": True,
        "pretrain.tokenizer.batch": 16,
        "pretrain.tokenizer.motion_weight": 10.0,
        "evaluation.episodes": 4,
        "evaluation.just_trained_episodes": 12,
    }
    arms["two_games"] = {}  # the preset itself
    return {"config": "paper_small", "seeds": [0, 1, 2, 3, 4], "arms": arms}


def ladder() -> Study:
    """From the paper read literally to `paper_small`. Each arm has its own rung and all those before it.

    The last rung is `paper_small`'s own `space_invaders_paper`. `patches` is that with exact tokens.
    """
    lacking = {key: LITERAL.get(key, FIELDS[key].default) for rung in LADDER.values() for key in rung}
    arms = {"literal": dict(lacking)}
    for name, rung in list(LADDER.items())[:-1]:
        lacking = {key: value for key, value in lacking.items() if key not in rung}
        arms[name] = lacking
    arms["patches"] = {"tokenizer.kind": "patches", "tokenizer.patch": 2, "model.kind": "sequence"}
    overrides = {"games": "minatar:space_invaders"}
    return {"config": "paper_small", "seeds": [0, 1, 2, 3, 4], "arms": arms, "overrides": overrides}


def probe() -> Study:
    longer = {"steps_per_game": 30_000, "evaluation.every": 6000}  # IMPALA needs it in order to learn
    return {"config": "probe", "seeds": [0, 1, 2], "arms": table_4(longer)}


# `laptop`'s tokens and policy with no dreams. The model then serves only to train the task module.
REAL_PLAY: dict[str, Any] = {
    "adapt.batch": 8,
    "adapt.updates": 1,
    "imagine.batch": 0,
    "imagine.real.actor_weight": 1.0,
    "imagine.real.batch": 16,
    "imagine.real.length": 16,
    "imagine.updates": 3,
    "imagine.rate": 2e-3,
    "imagine.entropy_weight": 0.015,
}


def atari() -> Study:
    """Each arm has 100,000 real steps a game. `tokwm` has experts, whose actors learn in dreams alone."""
    shared = {"evaluation.episodes": 6}  # one policy for all games changes between evaluations
    arms = table_4(shared | {"steps_per_game": 100_000, "env.count": 8})
    arms["lora"] = shared | {"adapt.mode": "lora"}  # the paper's one adapter
    arms["no_lora"] |= shared
    arms["no_rehearsal"] |= arms["lora"]
    arms["real"] = REAL_PLAY
    return {"config": "laptop", "seeds": [0, 1, 2, 3, 4], "arms": arms}


def atari_more() -> Study:
    """Four more games, with the same settings."""
    overrides = {"games": "Pong,Boxing,Breakout,Freeway"}
    return {"config": "laptop", "seeds": [0, 1, 2], "arms": {"dreams": {}}, "overrides": overrides}


def atari_three() -> Study:
    """The paper's one adapter and one policy beside the experts, with a third of `laptop`'s updates."""
    arms = {"lora": {"adapt.mode": "lora"}, "experts": {}}
    overrides: dict[str, Any] = {"games": "SpaceInvaders,StarGunner,MsPacman", "evaluation.episodes": 8}
    overrides |= {"adapt.updates": 4, "imagine.updates": 6, "imagine.rate": 4e-3}
    return {"config": "laptop", "seeds": [0, 1, 2], "arms": arms, "overrides": overrides}


def tracks() -> Study:
    return {"config": "tracks", "seeds": [0, 1, 2], "arms": {"tokwm": {}}}


def paper() -> Study:
    """Each run is scored with and without the task id, so `tokwm` gives Tables 5, 7, 9 and 11, and `no_lora`
    Tables 6, 8, 10 and 12."""
    # CORA's batch would make 156 updates of a game's 100,000 steps. Drop this at a budget like its 50M.
    arms = table_4({"impala.batch": 8, "impala.unroll": 8})
    return {"config": "paper", "seeds": [0, 1, 2, 3, 4], "overrides": {"platform": "gpu"}, "arms": arms}


def procgen() -> Study:
    games = ("climber", "dodgeball", "ninja", "starpilot", "bigfish", "fruitbot")
    overrides = {"games": [f"procgen:{game}" for game in games]}
    return {"config": "paper", "seeds": [0, 1, 2], "arms": table_4({}), "overrides": overrides}


STUDIES: dict[str, Callable[[], Study]] = {
    study.__name__: study
    for study in (
        *(paper_small, ladder, imagination, probe),
        *(minatar, baseline_search, plasticity, plasticity_paper, look_alikes),
        *(atari, atari_more, atari_three, tracks, paper, procgen),
    )
}
