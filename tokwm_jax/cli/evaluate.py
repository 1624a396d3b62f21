"""The `evaluate` command: scores and video of a saved agent."""

import argparse
import json
import logging
import re
from typing import Any

from tokwm_jax.analysis import tables
from tokwm_jax.analysis.runs import Evaluation
from tokwm_jax.core import devices, scores, streams
from tokwm_jax.core.errors import InputError
from tokwm_jax.protocol.episodes import Recorder
from tokwm_jax.protocol.evaluate import Match, play
from tokwm_jax.runs import plan, saved
from tokwm_jax.viewer import video

log = logging.getLogger(__name__)

VIDEO_STEPS = 4500  # five minutes


def run(options: argparse.Namespace) -> None:
    if options.video:
        video.check(options.video)
    if options.record and options.record.exists() and any(options.record.iterdir()):
        raise InputError(f"{options.record} is not empty; record to a new folder")
    devices.share()
    devices.select("auto")
    devices.cache_compilations()
    loaded = saved.load(options.run, options.checkpoint, options.trust_code, options.games or ())
    config, agent = loaded.config, loaded.agent
    chosen = {game.name: game for game in map(loaded.any_game, options.games or config.scored_games)}
    mode = options.mode or agent.modes[0]
    if mode not in agent.modes:
        raise InputError(f"this run's agent is evaluated as {agent.modes[0]} only")
    if options.mode == "aware" and (others := [name for name in chosen if name not in config.distinct_games]):
        raise InputError(f"the run did not play {others[0]}, so that has no task id; drop --mode")
    episodes = options.episodes or config.evaluation.episodes_at_the_end
    if episodes * plan.EMULATOR_BYTES > plan.host_memory():
        raise InputError(
            f"{episodes:,} episodes are played at once, and would not fit in memory; ask for fewer"
        )
    limit = options.max_steps or config.evaluation.max_steps

    results: dict[str, Any] = {}
    for name, game in chosen.items():
        log.info("Playing %d episodes of %s", episodes, tables.printable(name))
        own = mode if name in config.distinct_games else "agnostic"
        place = (options.seed, "evaluate", (*config.scored_games, name).index(name))
        env = game.make(config.env.whole_games(episodes, streams.env_seed(*place), limit))
        env = Recorder(env, game, options.record, config.env.actions) if options.record else env
        task, record = loaded.task(name, own == "aware"), (1, VIDEO_STEPS) if options.video else (0, 0)
        # On its own, so that a game's score does not depend on which others were asked for.
        with devices.products(config.precision):
            play(agent, loaded.params, [match := Match(env, task, record)], streams.generator(*place))
        played = match.played
        row = Evaluation(loaded.step, 0, False, name, own, played.returns)
        results[name] = {
            "mode": own,
            "mean": row.mean,
            "standard_error": row.error,
            "normalised": scores.normalised(name, row.mean, played.cut(limit)),
            "returns": played.returns,
            "cut": played.cut(limit),
        }
        if path := options.video:
            if len(chosen) > 1:
                path = path.with_stem(f"{path.stem}_{re.sub(r'[^A-Za-z0-9.-]', '_', name)}")
            video.write(path, (video.enlarged(frame) for frame in match.frames[0]))
            log.info("Video of the first episode: %s", path)

    if options.json:
        print(
            json.dumps(
                {"checkpoint": options.checkpoint, "step": loaded.step, "mode": mode, "games": results},
                indent=2,
            )
        )
        return
    rows = [
        [
            name if found["mode"] == mode else f"{name} (no task id)",
            tables.score(found),
            str(sum(found["cut"])),
            tables.number(found["normalised"]),
        ]
        for name, found in results.items()
    ]
    title = (
        f"Step {loaded.step:,}, {tables.MODE_TITLES[mode]} (mean and standard error over {episodes} episodes)"
    )
    print(tables.table(title, ["Game", "return", "episodes cut", "normalised"], rows), end="")
