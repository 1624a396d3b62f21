"""The `play` command."""

import argparse
import logging
from collections.abc import Iterator

import numpy as np

from tokwm_jax.core import devices, streams
from tokwm_jax.method.simulator import Simulator
from tokwm_jax.runs import saved
from tokwm_jax.runtime import shipped
from tokwm_jax.viewer import video, window
from tokwm_jax.viewer.session import Session

log = logging.getLogger(__name__)

STEPS = 150  # of each game, in a video


def run(options: argparse.Namespace) -> None:
    path = options.video or (None if window.has_screen() else shipped.writable(options.run) / "play.gif")
    if path:
        video.check(path)
    devices.share()
    devices.select("auto")
    devices.cache_compilations()
    loaded = saved.load(options.run, options.checkpoint, options.trust_code, options.games or ())
    config, simulator = loaded.config, Simulator(loaded.world_model_agent(), loaded.params)
    games = [(loaded.game(name), loaded.task(name)) for name in options.games or config.distinct_games]
    env = config.env.whole_games(1, streams.env_seed(options.seed, "play"))
    session = Session(simulator, games, env, options.follow)
    if not path:
        session.dreaming = True
        log.info("%.1f frames a second", window.show(session, options.fps, options.steps))
        return

    def pictures() -> Iterator[np.ndarray]:
        for index in range(len(games)):
            session.choose(index)
            for _ in range(options.steps or STEPS):
                yield session.picture("the agent plays", ["The dream takes the same actions"])
                session.step(None)

    video.write(path, pictures())
    log.info("%sReal and dreamed play: %s", "" if options.video else "There is no screen. ", path)
