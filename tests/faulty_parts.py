"""Parts as a user might get them wrong, and an agent that asks for the pretrained model."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from examples import own_adapter, own_model, own_tokenizer, table_agent


def _changed(part, **members):
    vars(part).update(members)
    return part


def too_few_tokens(config):
    return _changed(
        own_tokenizer.make(config), encode=lambda weights, frames: jnp.zeros((len(frames), 5), int)
    )


def grey_frames(config):
    return _changed(
        own_tokenizer.make(config), decode=lambda weights, tokens: jnp.zeros((len(tokens), 84, 84))
    )


def no_family(config, tokenizer):
    return None


class Headless(nn.Module):
    @nn.compact
    def __call__(self, tokens, first, film, legal, memory):
        return own_model.PolicyHeads(name="mine")(film.scale, legal), None


def a_policy_without_a_trunk(config, tokenizer):
    return _changed(own_model.make(config, tokenizer), policy=Headless())


def no_codes(config):
    return _changed(own_tokenizer.make(config), codes=None)


def beyond_its_codes(config):
    return _changed(
        own_tokenizer.make(config), encode=lambda weights, frames: jnp.full((len(frames), 36), 32)
    )


def fits_another_shape(config):
    return _changed(own_tokenizer.make(config), fit=lambda play: {"centres": np.zeros(3)})


def loses_the_head(config):
    return _changed(own_adapter.make(config), weights=lambda frozen, *rest: {"trunk": frozen["trunk"]})


def grows(config):
    return _changed(own_adapter.make(config), begin_game=lambda plastic, game: {})


def a_loss_for_each_step(config):
    return lambda dreams: (dreams.value, {})


def needs_a_setting(config):
    return config.extra["Rate"]


class OnTokens(table_agent.TableAgent):
    def __init__(self, pretrained):
        super().__init__(18)
        self.pretrained = pretrained

    def act(self, params, carry, step, task, key):
        tokens = self.pretrained.tokenize(step.frame)
        logits = self.pretrained.predict(
            tokens[:, None], np.zeros((len(tokens), 1), int), step.first[:, None]
        )
        assert logits.shape == (len(tokens), 1, self.pretrained.tokens, self.pretrained.codes)
        legal = np.flatnonzero(task.legal)
        return legal[np.asarray(tokens) @ np.arange(tokens.shape[1]) % len(legal)], carry, ()


def borrower(config, games, pretrained):
    return OnTokens(pretrained)
