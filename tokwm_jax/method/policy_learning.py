"""The actor-critic's update on imagined rollouts (Eq. 10-14).

Only the policy tree is differentiated, so no gradient of it can reach the task module or the model.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tokwm_jax.core import devices, optim, replay, reward_scale, rl
from tokwm_jax.core.replay import Places, Replay
from tokwm_jax.core.reward_scale import RewardScale
from tokwm_jax.core.settings import chosen, stated
from tokwm_jax.core.types import Key, Metrics, Tree
from tokwm_jax.method import imagination, losses, real_transitions
from tokwm_jax.method.imagination import Dream
from tokwm_jax.method.model_learning import TargetsConfig, Windows, assemble, gather_windows
from tokwm_jax.method.networks import Networks
from tokwm_jax.method.real_transitions import RealBatch, RealConfig
from tokwm_jax.nets.policy import Decision, temperature
from tokwm_jax.nets.tokenizer import TOKENS
from tokwm_jax.runtime import hosts


@dataclasses.dataclass(frozen=True)
class PolicyLearningConfig:
    updates: int = chosen(1, "policy updates after each rollout", at_least=1)
    games: str = chosen(
        "all", "imagine all games so far (rehearsal), or the current one", choices=("all", "current")
    )
    batch: int = stated(128, "imagined rollouts in a batch", at_least=1)
    piece: int = chosen(0, "most of them that a device holds activations for at once; 0 is all", at_least=0)
    siblings: int = chosen(
        1,
        "rollouts that share a start state and the model's luck, and are judged against each other",
        at_least=1,
    )
    horizon: int = stated(15, "imagined steps H", at_least=1)
    prioritised: float = chosen(
        0.5, "share of start states drawn by the critic's sigma", at_least=0, at_most=1
    )
    discount: float = stated(0.99, "gamma_0 of Eq. 10", above=0, below=1)
    stop_threshold: float = stated(0.9, "a rollout is absorbed once p_done exceeds this", above=0, at_most=1)
    trace_decay: float = stated(0.95, "lambda of GAE", at_least=0, at_most=1)
    per_game: bool = chosen(False, "take the statistics of Eq. 13 within each game, not over the batch")
    advantage_floor: float = chosen(1e-6, "smallest sigma in Eq. 13", above=0)
    actor_weight: float = stated(1.0, "weight of Eq. 12 on imagined steps", at_least=0)
    critic_weight: float = stated(1.0, "weight of Eq. 14", at_least=0)
    entropy_weight: float = stated(0.02, "eta, the weight of the entropy hinge", at_least=0)
    entropy_target: float = stated(
        0.3, "H*, the normalised entropy below which the hinge acts", at_least=0, at_most=1
    )
    uncertainty_gate: bool = chosen(True, "scale the hinge by the critic's relative sigma")
    rate: float = stated(1e-4, "learning rate of trunk, heads and temperature", at_least=0)
    weight_decay: float = stated(3e-4, "weight decay of the trunk", at_least=0)
    clip: float = stated(1.0, "largest gradient norm", above=0)
    cosine_periods: int = stated(
        200, "T_max: steps of the cosine schedule in each game; 0 is none", at_least=0
    )
    real: RealConfig = RealConfig()


class PolicyBatch(NamedTuple):
    start: Windows  # the states to imagine from, with their real context
    played: RealBatch | None = None


class PolicyState(NamedTuple):
    policy: Tree
    optimiser: Tree


def actor_critic_loss(
    config: PolicyLearningConfig,
    decision: Decision,
    actions: Array,
    rewards: Array,
    done: Array,
    legal: Array,
    groups: Array | None = None,
) -> tuple[Array, Metrics]:
    """`decision` is for H + 1 states; actions, rewards and termination probabilities are [B, H]."""
    discounts, alive = rl.soft_discounts(done, config.discount, config.stop_threshold)  # Eq. 10
    weights = rl.step_weights(discounts)  # Eq. 11
    rewards = jnp.where(alive, rewards, 0)
    values = jax.lax.stop_gradient(decision.value)
    advantages = rl.generalised_advantages(rewards, discounts, values, config.trace_decay)
    returns = advantages + values[:, :-1]

    decision = jax.tree.map(lambda x: x[:, :-1], decision)
    entropy = rl.normalised_entropy(decision.log_probs, legal[:, None])  # Eq. 5
    gate = losses.uncertainty_gate(decision.sigma, alive) if config.uncertainty_gate else 1.0
    relative = losses.against_siblings(advantages, alive, config.siblings)
    normalised = losses.normalise_advantages(relative, alive, config.advantage_floor, groups)  # Eq. 13
    actor = jnp.mean(weights * losses.actor_loss(decision.log_probs, actions, normalised))  # Eq. 12
    critic = jnp.mean(weights * losses.critic_loss(decision.value, decision.log_variance, returns))  # Eq. 14
    hinge = jnp.mean(weights * gate * losses.entropy_hinge(entropy, config.entropy_target))

    watched = {
        "entropy": entropy,
        "value": decision.value,
        "value_error": jnp.abs(advantages),
        "sigma": decision.sigma,
        "imagined_reward": rewards,
        "imagined_done_rate": done,
    }
    metrics = {name: devices.masked_mean(x, alive) for name, x in watched.items()}
    metrics |= {"actor_loss": actor, "critic_loss": critic, "entropy_loss": hinge, "alive": alive.mean()}
    total = config.actor_weight * actor + config.critic_weight * critic + config.entropy_weight * hinge
    return total, metrics


class PolicyLearner:
    def __init__(
        self,
        networks: Networks,
        config: PolicyLearningConfig,
        targets: TargetsConfig,
        lora_alpha: float,
        legal: np.ndarray,
    ) -> None:
        """`legal` [G, A] is each game's action mask."""
        self.networks, self.config, self.targets = networks, config, targets
        self.lora_alpha, self.legal = lora_alpha, legal
        groups = {"trunk": (config.rate, config.weight_decay), "heads": (config.rate, 0.0)}
        self.optimiser = optim.GroupedAdamW(groups, config.clip)

    def sample(
        self, store: Replay, games: np.ndarray, rng: np.random.Generator, batches: int = 1
    ) -> tuple[Places, PolicyBatch]:
        """Balanced over `games`. Also says where the start states lie."""
        siblings = self.config.siblings
        game = replay.balanced(games, hosts.share(self.config.batch) // siblings, rng, batches)
        starts = replay.start_places(store, game, self.config.prioritised, rng)
        start = gather_windows(self.networks, store, starts, imagination.context_length(self.networks), rng)
        starts, start = jax.tree.map(lambda x: x.repeat(siblings, 0), (starts, start))
        played = real_transitions.sample(self.networks, self.config.real, store, games, rng, batches)
        return starts, PolicyBatch(start, played)

    def review(self, model: Tree, policy: Tree, start: Tree, dream: Dream, legal: Array) -> Decision:
        """The decisions that the policy took in a dream, and its view of the last state: [B, H + 1].

        One pass over all steps, which is cheaper to differentiate than the scan.
        """
        tokens = jnp.concatenate([start.rows.tokens, dream.tokens], 1)
        first = jnp.concatenate([start.rows.first, jnp.zeros(dream.action.shape, bool)], 1)
        decision = self.networks.decide_over(model, policy, tokens, first, start.game, start.known, legal)
        return jax.tree.map(lambda x: x[:, -dream.action.shape[1] - 1 :], decision)

    def _groups(self, game: Array) -> Array | None:
        """Over a whole batch, a game that pays often sets Eq. 13's scale and drowns one that seldom does."""
        return jax.nn.one_hot(game, len(self.legal)) if self.config.per_game else None

    def _real_loss(
        self, model: Tree, policy: Tree, scale: RewardScale, played: Tree
    ) -> tuple[Array, Metrics]:
        game = played.windows.game
        legal = jnp.asarray(self.legal)[game]
        divisors = reward_scale.divisors(scale, self.targets.scale_floor)
        decision, rows = real_transitions.review(self.networks, model, policy, played, legal)
        return real_transitions.loss(
            self.config, decision, rows, played.log_prob, divisors[game], legal, self._groups(game)
        )

    def step(
        self,
        batch: Tree,
        state: PolicyState,
        frozen: Tree,
        plastic: Tree,
        scale: RewardScale,
        progress: Array,
        key: Key,
    ) -> tuple[PolicyState, Metrics, Array]:
        """Also returns the critic's sigma at each start state, its new priority."""
        config, (start, played) = self.config, batch
        model, legal = assemble(frozen, plastic, self.lora_alpha), jnp.asarray(self.legal)[start.game]
        noise = devices.uniform(key, (len(legal), config.horizon, 1 + TOKENS))
        noise = noise.at[..., 1:].set(noise[:: config.siblings, :, 1:].repeat(config.siblings, 0))
        dream = imagination.imagine(self.networks, model, state.policy, start, legal, noise)
        done = self.targets.done_probability(dream.done_logit)

        def loss(policy: Tree) -> tuple[Array, tuple[Metrics, Array]]:
            dreamt = start, dream, legal
            decision = optim.in_pieces(lambda part: self.review(model, policy, *part), dreamt, config.piece)
            value, metrics = actor_critic_loss(
                config, decision, dream.action, dream.reward, done, legal, self._groups(start.game)
            )
            if played is not None:
                real_value, real_metrics = self._real_loss(model, policy, scale, played)
                value, metrics = value + real_value, metrics | real_metrics
            return value, (metrics, decision.sigma[:, 0])

        factor = optim.cosine_factor(progress, config.cosine_periods)
        policy, optimiser, metrics, sigma = self.optimiser.descend(
            loss, state.policy, state.optimiser, factor
        )
        metrics |= {
            "rate": config.rate * factor,
            "temperature": temperature(policy["heads"]["log_temperature"]),
        }
        return PolicyState(policy, optimiser), metrics, devices.gather(sigma)
