"""What a run scores at one step: which environments, how many episodes, and the controls."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tokwm_jax.core import streams
from tokwm_jax.core.types import Agent, Env, Game, Task, Tree
from tokwm_jax.protocol.config import ProtocolConfig
from tokwm_jax.protocol.evaluate import FOR_BLINDFOLD, Match, Played, play, play_held
from tokwm_jax.runtime import hosts

CONTROLS: tuple[str, ...] = ("random", "held")  # scored once, before training


class Scorer:
    def __init__(self, config: ProtocolConfig, games: Mapping[str, Game], random: Agent) -> None:
        self.config, self.games, self.random = config, games, random

    def task(self, name: str, known: bool) -> Task:
        index = self.config.distinct_games.index(name) if known else 0
        return Task(np.array(index, np.int32), np.array(known), self.games[name].legal)

    def control(self, name: str, mode: str, step: int) -> Played:
        episodes, make = self.config.evaluation.episodes_at_the_end, self._pools(name, "evaluation", step)
        if mode == "held":
            return _whole(play_held(make, self.games[name].legal, hosts.share(episodes)), episodes)
        match = Match(make(hosts.share(episodes)), self.task(name, known=False))
        play(self.random, {}, [match], streams.generator(*self._place(name, "evaluation", step)))
        return _whole(match.played, episodes)

    def score(
        self, agent: Agent, params: Tree, due: Sequence[Sequence[str]], step: int
    ) -> dict[tuple[str, str], Played]:
        """Each [game, mode], and the blindfold of a game whose training ends at `step`."""
        config, evaluation = self.config, self.config.evaluation
        just_trained = config.game_at(step - 1) if step and not config.place(step)[1] else None
        least = evaluation.episodes_at_the_end if step == config.total_steps else evaluation.episodes
        matches: dict[tuple[str, str], tuple[Match, int]] = {}
        for name, mode in due:
            closely = (name, mode) == (just_trained, agent.modes[0])  # it says whether the game was learned
            episodes = max(evaluation.just_trained_episodes, least) if closely else least
            task, blindfold = self.task(name, known=mode == "aware"), closely and evaluation.controls
            env = self._pools(name, "evaluation", step)(hosts.share(episodes))
            sighted = Match(env, task, record=FOR_BLINDFOLD if blindfold else (0, 0))
            matches[name, mode] = sighted, episodes
            if blindfold:
                env = self._pools(name, "blindfold", step)(hosts.share(episodes))
                matches[name, "blindfolded"] = Match(env, task, blindfold=sighted), episodes
        rng = streams.generator(*self._place(due[0][0], "evaluation", step))
        play(agent, params, [match for match, _ in matches.values()], rng)
        return {label: _whole(match.played, episodes) for label, (match, episodes) in matches.items()}

    def _place(self, name: str, purpose: str, step: int) -> tuple[int, str, int, int]:
        return self.config.seed, hosts.own(purpose), step, self.config.scored_games.index(name)

    def _pools(self, name: str, purpose: str, step: int) -> Callable[[int], Env]:
        """Modes share their environments' seeds, which makes their difference less noisy."""
        config, pools = self.config, itertools.count()

        def make(size: int) -> Env:
            seed = streams.env_seed(*self._place(name, purpose, step), next(pools))
            return self.games[name].make(config.env.whole_games(size, seed, config.evaluation.max_steps))

        return make


def _whole(played: Played, episodes: int) -> Played:
    """Over all hosts."""
    returns = hosts.gather(played.returns).ravel()[:episodes].tolist()
    unended = hosts.gather(played.unended).ravel()[:episodes].tolist()
    return Played(returns, int(hosts.gather(played.steps).sum()), unended)
