"""Presets, as departures from the defaults, which hold every value that the paper states."""

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

# What every preset for a CPU shares: small networks, and the aids that they need in order to learn.
_SMALL: dict[str, Any] = {
    "clip_steps": 30,
    "tokenizer.width": 32,
    "tokenizer.channels": 32,
    "tokenizer.blocks": 0,
    "conditioner.history": 2,
    "model.width": 64,
    "model.layers": 2,
    "model.heads": 2,
    "model.hidden": 128,
    "model.window": 2,
    "model.dropout": 0.0,
    "model.action_everywhere": True,
    "model.copy_logit": True,
    "policy.frame_layers": 0,
    "policy.temporal_layers": 1,
    "policy.heads": 2,
    "policy.hidden": 256,
    "policy.pooling": "dense",
    "policy.window": 2,
    "pretrain.tokenizer.batch": 16,
    "pretrain.tokenizer.rate": 2e-3,
    "pretrain.tokenizer.motion_weight": 10.0,
    "pretrain.model.batch": 32,
    "pretrain.model.cooldown": 0.25,
    "pretrain.model.reward_weight": 10.0,
    "pretrain.model.trunk_rate": 2e-3,
    "pretrain.model.token_head_rate": 2e-3,
    "pretrain.model.heads_rate": 2e-3,
    "pretrain.model.conditioner_rate": 3e-4,
    "adapt.trunk_rate": 1e-3,
    "adapt.token_head_rate": 1e-3,
    "adapt.heads_rate": 3e-4,
    "adapt.batch": 16,
    "imagine.critic_weight": 0.1,
    "impala.channels": 16,
    "impala.hidden": 256,
    "impala.batch": 8,
    "impala.unroll": 8,
    "impala.rate": 7e-4,
}

# Where the paper is silent: budgets for its method at full size.
_BUDGETS: dict[str, Any] = {
    "clip_steps": 30,
    # One update of each kind for every four steps: 25,000 a game.
    "env.count": 4,
    "adapt.updates": 4,
    "imagine.updates": 4,
    "env.life_loss_ends_episode": True,
    "current_share": 0.5,
    "imagine.advantage_floor": 0.1,
    "pretrain.model.piece": 128,  # the whole batch would not fit in 16 GB
    "pretrain.model.cooldown": 0.25,
    "evaluation.every": 50_000,
    "evaluation.max_steps": 10_000,  # as in CORA
}

_GPU_BUDGETS: dict[str, Any] = {
    "games": ("Krull", "MsPacman"),
    "steps_per_game": 32_000,
    "evaluation.every": 16_000,
    "evaluation.episodes": 16,
    "evaluation.just_trained_episodes": 32,
    "evaluation.max_steps": 3000,
    "pretrain.steps_per_game": 24_000,
    # Table 14's rates are low, so the work is spent on more and smaller updates. This is untried.
    "pretrain.model.batch": 128,
    "pretrain.model.updates": 6000,
}

# `paper_small`, in the order of its ladder. First the paper read literally, at sizes for one core.
_NARROW: dict[str, Any] = {
    "games": ("minatar:breakout", "minatar:space_invaders"),
    "steps_per_game": 40_000,
    "evaluation.every": 0,
    "evaluation.episodes": 16,
    "evaluation.just_trained_episodes": 64,
    "evaluation.max_steps": 2500,
    "tokenizer.codes": 256,
    "tokenizer.width": 16,
    "tokenizer.channels": 32,
    "conditioner.history": 1,
    "model.width": 32,
    "model.layers": 2,
    "model.heads": 4,
    "model.hidden": 128,
    "model.window": 2,
    "policy.frame_layers": 1,
    "policy.temporal_layers": 1,
    "policy.heads": 4,
    "policy.hidden": 64,
    "policy.window": 2,
    "pretrain.steps_per_game": 32_000,
    "pretrain.envs": 16,
    "pretrain.hold": 4.0,
    "pretrain.tokenizer.batch": 32,
    "pretrain.tokenizer.epochs": 2.0,
    "pretrain.tokenizer.revive_after": 100,
    "pretrain.model.batch": 16,
    "pretrain.model.updates": 5000,
    "adapt.batch": 16,
    "adapt.rank": 16,
    "adapt.updates": 3,
    "imagine.batch": 16,
    "imagine.updates": 4,
}
_NARROW_RATES: dict[str, Any] = {
    "model.dropout": 0.0,
    "pretrain.tokenizer.rate": 3e-3,
    "pretrain.model.cooldown": 0.25,
    "pretrain.model.trunk_rate": 4e-3,
    "pretrain.model.token_head_rate": 4e-3,
    "pretrain.model.heads_rate": 2e-3,
    "pretrain.model.conditioner_rate": 1e-5,
    "adapt.trunk_rate": 3e-3,
    "adapt.token_head_rate": 3e-3,
    "adapt.heads_rate": 1e-3,
    "adapt.conditioner_rate": 1e-5,
    "imagine.rate": 1e-3,
}
# A token that sees only its own patch stays the same while its neighbours change.
_SMALL_TOKENS: dict[str, Any] = {"tokenizer.tokens": 25, "tokenizer.blocks": 0}
_COPY_AND_ACTION: dict[str, Any] = {"model.action_everywhere": True, "model.copy_logit": True}
_POLICY_PLACES: dict[str, Any] = {"policy.relative_bias": True, "policy.smooth_places": True}
_POLICY_SIGNAL: dict[str, Any] = {
    # Eq. 14's gradient grows as the critic's sigma falls, and would drown the actor's in their shared trunk.
    "policy.least_log_variance": -1.5,
    "imagine.critic_weight": 0.25,
    "imagine.advantage_floor": 0.4,
    "imagine.prioritised": 0.0,
    "imagine.eventful": 0.3,
}
LADDER: dict[str, dict[str, Any]] = {
    "rates": _NARROW_RATES,
    "small_tokens": _SMALL_TOKENS,
    "copy_and_action": _COPY_AND_ACTION,
    "relative_bias": {"model.relative_bias": True},
    "change_together": {"model.change_together": True},
    "policy_places": _POLICY_PLACES,
    "policy_signal": _POLICY_SIGNAL,
}

# What `paper_small` chose where the paper is silent. Its abstract has prioritised rollouts, so those stay.
_PAPER: dict[str, Any] = (
    _BUDGETS
    | _COPY_AND_ACTION
    | _POLICY_PLACES
    | {
        "model.relative_bias": True,
        "model.change_together": True,
        "policy.least_log_variance": -1.5,
        "imagine.eventful": 0.3,
    }
)

# Patch tokens, the networks for their grid, and a policy that learns in imagination alone.
_GRID: dict[str, Any] = _SMALL | {
    "tokenizer.kind": "patches",
    "tokenizer.codes": 64,
    "model.width": 32,
    "model.heads": 4,
    "model.hidden": 32,
    "model.window": 1,
    "model.history": 13,
    "policy.hidden": 128,
    "policy.reach": 3,
    "policy.channels": 12,
    "policy.window": 1,
    "pretrain.steps_per_game": 8000,
    "pretrain.hold": 64.0,
    "pretrain.envs": 16,
    "pretrain.model.conditioner_rate": 1e-5,
    "adapt.conditioner_rate": 1e-5,
    "imagine.critic_weight": 2.0,
    "imagine.variance_weight": 1.0,
    "pretrain.model.updates": 2000,
    "pretrain.model.reward_weight": 1.0,
    "pretrain.model.done_weight": 2.0,
    "pretrain.model.clip": 1.0,
    "adapt.reward_weight": 1.0,
    "adapt.done_weight": 2.0,
    "adapt.rank": 16,
    "adapt.alpha": 16.0,
    "adapt.batch": 32,
    "adapt.updates": 3,
    "adapt.heads_rate": 1e-3,
    "imagine.updates": 4,
    "imagine.batch": 48,
    "imagine.horizon": 8,
    "imagine.prioritised": 0.0,
    "imagine.eventful": 0.3,
    "imagine.per_game": True,
    "imagine.rate": 1e-3,
    "imagine.advantage_floor": 0.05,
    "imagine.entropy_weight": 0.05,
    "imagine.entropy_target": 1.0,
    "imagine.uncertainty_gate": False,
    "imagine.discount": 0.97,
    "imagine.trace_decay": 0.8,
    "evaluation.every": 0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "games": ("SpaceInvaders", "MsPacman"),
        "steps_per_game": 64,
        "log_every": 16,
        "env.count": 2,
        "env.unroll": 8,
        "evaluation.every": 0,
        "evaluation.episodes": 2,
        "evaluation.max_steps": 100,
        "tokenizer.codes": 32,
        "tokenizer.width": 8,
        "tokenizer.channels": 4,
        "tokenizer.blocks": 0,
        "conditioner.history": 2,
        "model.width": 16,
        "model.layers": 1,
        "model.heads": 2,
        "model.hidden": 32,
        "model.window": 3,
        "policy.frame_layers": 1,
        "policy.temporal_layers": 1,
        "policy.heads": 2,
        "policy.hidden": 32,
        "policy.window": 3,
        "pretrain.steps_per_game": 256,
        "pretrain.envs": 2,
        "pretrain.tokenizer.epochs": 1.0,
        "pretrain.tokenizer.batch": 8,
        "pretrain.model.batch": 8,
        "pretrain.model.updates": 16,
        "adapt.batch": 8,
        "imagine.batch": 8,
        "imagine.horizon": 4,
        "impala.channels": 2,
        "impala.hidden": 16,
        "impala.batch": 4,
        "impala.unroll": 4,
        "ewc.batches": 2,
    },
    "probe": _SMALL
    | {
        # Shoot comes first. It needs exploring, and a policy inherited from other games can be too sure.
        "games": ("probe:shoot", "probe:dodge", "probe:catch"),
        "steps_per_game": 20_000,
        "evaluation.every": 4000,
        "evaluation.episodes": 200,
        "tokenizer.codes": 64,
        "pretrain.steps_per_game": 4000,
        "pretrain.tokenizer.epochs": 0.75,
        "pretrain.model.updates": 2000,
        "imagine.updates": 2,
        "imagine.batch": 96,
        "imagine.horizon": 2,
        "imagine.rate": 5e-4,
        "imagine.advantage_floor": 0.2,
        "imagine.entropy_weight": 0.2,
        "imagine.entropy_target": 1.0,  # so the hinge is a bonus in every state
        "imagine.discount": 0.8,
        "imagine.trace_decay": 0.5,
        "impala.unroll": 4,
        "impala.rate": 4e-4,
        "impala.discount": 0.8,
        "impala.entropy_weight": 0.1,
        # The best for the final score, on a tuning seed. CORA's weights keep next to nothing here.
        "ewc.weight": 1e6,
        "ewc.online_weight": 1.75e10,
        "ewc.compress_weight": 3e9,
        "clear.policy_weight": 1.0,
    },
    "quick": _GRID
    | {
        "games": ("minatar:breakout", "minatar:space_invaders"),
        "steps_per_game": 20_000,
        "evaluation.episodes": 32,
        "evaluation.max_steps": 2500,
    },
    "paper_small": functools.reduce(operator.or_, LADDER.values(), _NARROW),
    "minatar": _GRID
    | {
        # Not Freeway, which IMPALA and a shared policy did not learn as a third game.
        "games": ("minatar:breakout", "minatar:space_invaders", "minatar:asterix"),
        "steps_per_game": 92_000,
        "evaluation.episodes": 32,
        "evaluation.just_trained_episodes": 64,
        "evaluation.max_steps": 5000,
        # The best for the final score, on a tuning seed, at 20,000 steps a game.
        "impala.rate": 5e-3,
        "impala.discount": 0.9,
        "impala.entropy_weight": 0.02,
        "ewc.weight": 3e4,
        "clear.policy_weight": 0.1,
    },
    "laptop": _GRID
    | {
        "steps_per_game": 88_000,
        "env.life_loss_ends_episode": True,
        "evaluation.episodes": 6,
        "evaluation.just_trained_episodes": 24,
        "evaluation.max_steps": 4500,  # five minutes of play
        "tokenizer.kind": "tracks",
        "tokenizer.codes": 442,  # for tokenizer.kind=sprites
        "model.width": 48,
        "model.hidden": 96,
        "model.history": 6,
        "model.temperature": 0.7,
        "pretrain.steps_per_game": 12_000,
        "pretrain.hold": 8.0,
        "pretrain.model.batch": 64,
        "pretrain.model.updates": 6000,
        "current_share": 0.5,
        "adapt.mode": "per_game",
        "adapt.rank": 32,
        "adapt.alpha": 32.0,
        "adapt.batch": 64,
        "adapt.updates": 2,
        "adapt.reward_weight": 3.0,
        "imagine.updates": 1,
        "imagine.batch": 64,
        "imagine.siblings": 4,
        "imagine.horizon": 6,
        "imagine.eventful": 0.0,
        "imagine.real.batch": 32,
        "imagine.actor_weight": 0.5,
        "imagine.rate": 5e-4,
        "imagine.cosine_periods": 0,
        "imagine.advantage_floor": 0.1,
        "imagine.trace_decay": 0.9,
        # From short trials on a tuning seed, which differed mostly by noise.
        "ewc.weight": 1e6,
        "ewc.online_weight": 1.75e6,
        "ewc.compress_weight": 3e9,
        "clear.policy_weight": 1.0,
    },
    "gpu": _PAPER | _GPU_BUDGETS,
    "paper": _PAPER,
}

# The presets that release 0.1.0 had otherwise, as it had them.
_NO_COOLDOWN: dict[str, Any] = {"pretrain.model.cooldown": 0.0}
RETUNED: dict[str, dict[str, Any]] = {
    "probe": PRESETS["probe"] | _NO_COOLDOWN,
    "quick": _SMALL
    | _NO_COOLDOWN
    | {
        "games": ("Krull", "MsPacman"),
        "steps_per_game": 32_000,
        "env.life_loss_ends_episode": True,
        "evaluation.every": 16_000,
        "evaluation.episodes": 8,
        "evaluation.max_steps": 2500,
        "tokenizer.codes": 256,
        "tokenizer.decoder_context": True,
        "pretrain.steps_per_game": 12_000,
        "pretrain.tokenizer.epochs": 1.5,
        "pretrain.model.updates": 1500,
        "adapt.updates": 2,
        "imagine.batch": 32,
        "imagine.horizon": 4,
        "imagine.real.batch": 16,
        "imagine.rate": 3e-4,
        "imagine.cosine_periods": 0,
        "imagine.advantage_floor": 0.1,
        "imagine.entropy_weight": 0.1,
        "imagine.entropy_target": 1.0,
        "imagine.discount": 0.97,
    },
    "laptop": _SMALL
    | _NO_COOLDOWN
    | {
        "steps_per_game": 128_000,
        "env.life_loss_ends_episode": True,
        "evaluation.every": 0,
        "evaluation.episodes": 10,
        "evaluation.just_trained_episodes": 24,
        "evaluation.max_steps": 4500,
        "tokenizer.kind": "sprites",
        "tokenizer.codes": 442,
        "policy.surroundings": True,
        "pretrain.steps_per_game": 12_000,
        "pretrain.model.updates": 2500,
        "replay_capacity": 128_000,
        "current_share": 0.5,
        "adapt.rank": 32,
        "adapt.alpha": 64.0,
        "imagine.batch": 32,
        "imagine.siblings": 4,
        "imagine.horizon": 4,
        "imagine.prioritised": 0.0,
        "imagine.real.batch": 32,
        "imagine.per_game": True,
        "imagine.actor_weight": 0.5,
        "imagine.rate": 3e-4,
        "imagine.cosine_periods": 0,
        "imagine.advantage_floor": 0.1,
        "imagine.entropy_weight": 0.07,
        "imagine.entropy_target": 1.0,
        "imagine.discount": 0.97,
        "imagine.trace_decay": 0.9,
        "ewc.weight": 1e6,
        "ewc.online_weight": 1.75e6,
        "ewc.compress_weight": 3e9,
        "clear.policy_weight": 1.0,
    },
    "paper": _BUDGETS
    | _NO_COOLDOWN
    | {
        "env.count": 8,
        "adapt.updates": 1,
        "imagine.updates": 1,
        "env.life_loss_ends_episode": False,
        "current_share": 0.0,
        "imagine.advantage_floor": 1e-6,
        "pretrain.model.piece": 0,
        "evaluation.every": 25_000,
        "evaluation.max_steps": 27_000,
    },
}

# And those that release 0.2.0 had otherwise.
RETUNED_AFTER_0_2: dict[str, dict[str, Any]] = {
    "paper": _BUDGETS,
    "gpu": _BUDGETS | _GPU_BUDGETS,
}


@contextlib.contextmanager
def as_released(retuned: dict[str, dict[str, Any]]) -> Iterator[None]:
    """Within it those presets are their older selves, also to a config file that starts from one."""
    current = dict(PRESETS)
    PRESETS.update(retuned)
    try:
        yield
    finally:
        PRESETS.update(current)


NOTICES = {"smoke": "The smoke preset only checks that every stage runs. It learns nothing."}
