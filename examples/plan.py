"""Search in the world model with mctx (the extra `plan`). The agent learns as ours does, and acts by search.

    tokwm continual --config quick --config.agent=examples.plan:make --workdir runs/plan

`extra.simulations` sets the size of the search. It draws one next frame for each action that it tries, so
it treats what is chance in a game as certain.
"""

from collections.abc import Sequence
from typing import Any

import jax
import mctx
import numpy as np

from tokwm_jax import AgentState, Game, Pretrained, Rollout, State, Step, Task, World


def search(world: World, params: Any, state: State, key: Any, simulations: int, discount: float) -> Any:
    """Actions [B], by Gumbel MuZero's search, with the policy as its prior and the critic at its leaves."""

    def expand(params: Any, key: Any, action: Any, state: State) -> tuple[mctx.RecurrentFnOutput, State]:
        state, outcome = world.step(params, state, action, key)
        log_probs, value = world.decide(params, state)
        going_on = discount * (1 - outcome.done)
        node = mctx.RecurrentFnOutput(
            reward=outcome.reward, discount=going_on, prior_logits=log_probs, value=value
        )
        return node, state

    log_probs, value = world.decide(params, state)
    root = mctx.RootFnOutput(prior_logits=log_probs, value=value, embedding=state)
    return mctx.gumbel_muzero_policy(params, key, root, expand, simulations).action


class Planner:
    modes = ("aware",)

    def __init__(self, config: Any, games: Sequence[Game], pretrained: Pretrained) -> None:
        if config.imagine.real.batch or config.adapt.mode in ("per_game", "mixture"):
            raise ValueError("it needs one policy that learns in dreams alone, as the preset `quick` has")
        self.games, self.pretrained, self.learner = games, pretrained, pretrained.agent
        self.simulations, self.discount = config.extra.get("simulations", 16), config.imagine.discount
        self.blank = pretrained.world(games[0]).blank
        self.compiled_choose = jax.jit(self.choose, static_argnums=0)

    def init(self, key: Any) -> AgentState:
        return self.learner.init(key)

    def initial_carry(self, batch: int) -> Any:
        return self.learner.initial_carry(batch), (self.blank(batch), np.zeros(batch, np.int32))

    def choose(self, game: int, params: Any, carry: Any, step: Step, key: Any) -> tuple[State, Any]:
        world, (state, last_action) = self.pretrained.world(self.games[game], params), carry
        state = world.observe(world.params, state, last_action, step.frame, step.first)
        return state, search(world, world.params, state, key, self.simulations, self.discount)

    def act(self, params: Any, carry: Any, step: Step, task: Task, key: Any) -> tuple[Any, Any, Any]:
        # The learner's own choice is dropped, but it needs its extras in order to learn.
        _, learner_carry, extras = self.learner.act(params, carry[0], step, task, key)
        state, action = self.compiled_choose(int(task.game), params, carry[1], step, key)
        return self.games[int(task.game)].ids[np.asarray(action)], (learner_carry, (state, action)), extras

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Any
    ) -> tuple[AgentState, dict[str, Any]]:
        return self.learner.learn(state, rollout, task, progress, key)


def make(config: Any, games: Sequence[Game], pretrained: Pretrained) -> Planner:
    return Planner(config, games, pretrained)
