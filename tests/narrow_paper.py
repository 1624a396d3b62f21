"""The `paper` preset with narrow networks, and the rates and budgets that suit them. It has no dense
pooling, and no loss on real play."""

import tokwm_jax


def get_config():
    config = tokwm_jax.get_config("paper")
    config.update_from_flattened_dict(
        {
            "games": ("probe:catch",),
            "steps_per_game": 9600,
            "env.count": 8,
            "evaluation.every": 0,
            "evaluation.episodes": 8,
            "tokenizer.codes": 32,
            "tokenizer.width": 16,
            "tokenizer.channels": 16,
            "tokenizer.blocks": 0,
            "model.width": 32,
            "model.layers": 2,
            "model.heads": 2,
            "model.hidden": 64,
            "model.window": 2,
            "policy.frame_layers": 1,
            "policy.temporal_layers": 1,
            "policy.heads": 2,
            "policy.hidden": 64,
            "policy.window": 2,
            "conditioner.history": 1,
            "pretrain.steps_per_game": 4000,
            "pretrain.tokenizer.epochs": 1.5,
            "pretrain.tokenizer.batch": 16,
            "pretrain.tokenizer.rate": 2e-3,
            "pretrain.model.updates": 1500,
            "pretrain.model.reward_weight": 10,
            "pretrain.model.batch": 32,
            "pretrain.model.trunk_rate": 3e-3,
            "pretrain.model.token_head_rate": 3e-3,
            "pretrain.model.heads_rate": 3e-3,
            "adapt.batch": 16,
            "adapt.updates": 1,
            "imagine.batch": 32,
            "imagine.horizon": 3,
            "imagine.rate": 5e-4,
            "imagine.discount": 0.8,
            "imagine.critic_weight": 0.1,
        }
    )
    return config
