"""The paper's online loop (Algorithm 2), from public functions alone. Copy it, and edit what you like.

    tokwm continual --config probe --config.agent=examples.own_agent:make --workdir runs/own_agent

It plays, adapts the pretrained model with LoRA, and trains a policy in that model's dreams, on one device.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tokwm_jax import AgentState, Game, Pretrained, Rollout, Step, Task, World, lora, rl

ADAPTED = ("trunk", "token_head")  # by LoRA
TRAINED = ("reward_head", "done_head", "conditioner")  # in full


class Rows(NamedTuple):
    """Real play, [..., T]. An action's reward and end are in the next row."""

    tokens: Any
    actions: Any
    rewards: Any
    first: Any
    terminal: Any


def descend(loss: Any, optimiser: Any, params: Any, moments: Any) -> tuple[Any, Any, Any]:
    value, grads = jax.value_and_grad(loss)(params)
    updates, moments = optimiser.update(grads, moments, params)
    return optax.apply_updates(params, updates), moments, value


class OwnAgent:
    modes = ("aware",)  # it has a `World` for each game, so it must be told which

    def __init__(self, config: Any, games: Sequence[Game], pretrained: Pretrained) -> None:
        self.config, self.games, self.pretrained = config, games, pretrained
        self.worlds = [pretrained.world(game) for game in games]
        self.window = config.model.window + 2  # rows
        self.capacity = config.replay_capacity // config.env.count
        clip = optax.clip_by_global_norm(1.0)
        self.model_optimiser = optax.chain(clip, optax.adam(config.adapt.trunk_rate))
        self.policy_optimiser = optax.chain(clip, optax.adam(config.imagine.rate))
        self.compiled_choose = jax.jit(self.choose, static_argnums=0)
        self.compiled_update = jax.jit(self.update, static_argnums=0)

    def init(self, key: Any) -> AgentState:
        lora_key, policy_key = jax.random.split(key)
        frozen = self.pretrained.params(policy_key)
        policy, model = frozen.pop("policy"), frozen["model"]
        adapter = lora.make({name: model[name] for name in ADAPTED}, self.config.adapt.rank, lora_key)
        plastic = {"lora": adapter, "heads": {name: model[name] for name in TRAINED}}
        moments = self.model_optimiser.init(plastic), self.policy_optimiser.init(policy)

        shape = len(self.games), self.config.env.count, self.capacity
        tokens = np.zeros((*shape, self.pretrained.tokens), np.int16)
        rows = Rows(tokens, *(np.zeros(shape, kind) for kind in (np.int8, np.float32, bool, bool)))
        return AgentState((frozen, plastic, policy), moments, (rows, np.zeros(len(self.games), int)))

    def assemble(self, frozen: Any, plastic: Any, policy: Any) -> Any:
        """The parameters that a `World` takes."""
        model = lora.merge(frozen["model"], plastic["lora"], self.config.adapt.alpha)
        return frozen | {"model": model | plastic["heads"], "policy": policy}

    def initial_carry(self, batch: int) -> Any:
        return self.worlds[0].blank(batch), np.zeros(batch, np.int32)

    def choose(self, world: World, params: Any, carry: Any, step: Step, key: Any) -> Any:
        whole, (state, last_action) = self.assemble(*params), carry
        state = world.observe(whole, state, last_action, step.frame, step.first)
        log_probs, _ = world.decide(whole, state)
        return state, jax.random.categorical(key, log_probs)

    def act(self, params: Any, carry: Any, step: Step, task: Task, key: Any) -> tuple[Any, Any, Any]:
        state, action = self.compiled_choose(self.worlds[task.game], params, carry, step, key)
        return self.games[int(task.game)].ids[np.asarray(action)], (state, action), (state.tokens, action)

    def policy_loss(self, world: World, params: Any, start: Rows, key: Any) -> Any:
        """Eq. 10 to 14, in units of a typical reward."""
        settings, unit = self.config.imagine, world.reward_unit(params)
        state = world.enter(params, start.tokens, start.actions[:, :-1], start.first)
        dream = world.imagine(params, state, key, settings.horizon)
        rewards = dream.reward / unit
        values, log_variance = dream.value / unit, dream.log_variance - 2 * jnp.log(unit)

        discounts, alive = rl.soft_discounts(dream.done, settings.discount, settings.stop_threshold)  # Eq. 10
        weights = rl.step_weights(discounts) * ~start.terminal[:, -1:]  # Eq. 11
        judged = jax.lax.stop_gradient(values)
        advantages = rl.generalised_advantages(rewards * alive, discounts, judged, settings.trace_decay)
        normalised = rl.normalise_advantages(advantages, alive, settings.advantage_floor)  # Eq. 13
        actor = rl.actor_loss(dream.log_probs, dream.action, normalised)  # Eq. 12
        critic = rl.critic_loss(values[:, :-1], log_variance[:, :-1], advantages + judged[:, :-1])  # Eq. 14
        entropy = rl.normalised_entropy(dream.log_probs, jnp.ones(world.actions, bool))  # Eq. 5
        hinge = rl.entropy_hinge(entropy, settings.entropy_target)
        return jnp.mean(weights * (actor + settings.critic_weight * critic + settings.entropy_weight * hinge))

    def update(self, world: World, params: Any, moments: Any, real: Rows, start: Rows, key: Any) -> Any:
        frozen, plastic, policy = params
        dropout_key, dream_key = jax.random.split(key)

        def model_loss(plastic: Any) -> Any:
            return world.model_loss(self.assemble(frozen, plastic, policy), *real, dropout_key)[0]  # Eq. 9

        def policy_loss(policy: Any) -> Any:
            return self.policy_loss(world, self.assemble(frozen, plastic, policy), start, dream_key)

        plastic, model_moments, model_value = descend(model_loss, self.model_optimiser, plastic, moments[0])
        policy, policy_moments, policy_value = descend(policy_loss, self.policy_optimiser, policy, moments[1])
        metrics = {"model_loss": model_value, "policy_loss": policy_value}
        return (frozen, plastic, policy), (model_moments, policy_moments), metrics

    def sample(self, replay: Any, game: int, batch: int, rng: np.random.Generator) -> Rows:
        """The replay rule: any window of that game that is still held, all alike."""
        rows, written = replay
        oldest = max(written[game] - self.capacity, 0)
        starts = rng.integers(oldest, written[game] - self.window + 1, (batch, 1))
        envs = rng.integers(self.config.env.count, size=(batch, 1))
        times = (starts + np.arange(self.window)) % self.capacity
        return Rows(*(column[game, envs, times] for column in rows))

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Any
    ) -> tuple[AgentState, dict[str, Any]]:
        params, moments, replay = state
        (rows, written), steps, length = replay, rollout.steps, rollout.actions.shape[1]
        times = (written[task.game] + np.arange(length)) % self.capacity
        tokens, actions = rollout.extras
        new = Rows(tokens, actions, steps.reward, steps.first, steps.terminal)
        for column, values in zip(rows, new, strict=True):
            column[int(task.game)][:, times] = values[:, :length]
        written[task.game] += length

        rng, metrics = np.random.default_rng(key), {}
        played = np.flatnonzero(written >= self.window)
        for update_key in jax.random.split(key, self.config.imagine.updates) if len(played) else ():
            game = rng.choice(played)  # so that earlier games are dreamed of too
            real = self.sample(replay, game, self.config.adapt.batch, rng)
            start = self.sample(replay, game, self.config.imagine.batch, rng)
            world = self.worlds[game]
            params, moments, metrics = self.compiled_update(world, params, moments, real, start, update_key)
        return AgentState(params, moments, replay), metrics


def make(config: Any, games: Sequence[Game], pretrained: Pretrained) -> OwnAgent:
    return OwnAgent(config, games, pretrained)
