"""The `paper` preset, cut to two updates of each kind: `tokwm continual --config experiments/paper_check.py`.

The networks are Table 13's. Only the world model's pretraining batch is smaller than Table 14's.
"""

from typing import Any

import tokwm_jax


def get_config() -> Any:
    config = tokwm_jax.get_config("paper")
    config.pretrain.games, config.games = config.games, config.games[:1]
    config.pretrain.steps_per_game = 96
    config.pretrain.tokenizer.epochs = 1
    config.pretrain.model.batch = 128
    config.pretrain.model.updates = 2
    config.steps_per_game, config.log_every = 32, 16
    config.adapt.updates = config.imagine.updates = 1
    config.evaluation.episodes = 2
    config.evaluation.max_steps = 20
    return config
