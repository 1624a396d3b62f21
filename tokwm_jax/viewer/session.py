"""One real game and its dream, which take the same actions, and the picture of the two."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tokwm_jax.core.types import Env, EnvOptions, Game, Task
from tokwm_jax.method.simulator import Forecast, Simulator
from tokwm_jax.viewer import video

MARGIN, LINE = 12, 20
FONT = ImageFont.load_default(14)


class Session:
    """The player sees one of the two worlds, and the other follows.

    In the real game, the dream starts again from the real frame every `follow` steps. In the dream, it runs
    until `wake` or a dreamed termination, and the real game waits.
    """

    def __init__(
        self, simulator: Simulator, games: Sequence[tuple[Game, Task]], options: EnvOptions, follow: int
    ) -> None:
        self.simulator, self.games, self.options, self.follow = simulator, games, options, follow
        self.rng, self.dreaming = np.random.default_rng(options.seed), False
        self._envs: list[Env] = []  # all are kept: closing one that draws with pygame would close our window
        self.choose(0)

    def choose(self, index: int) -> None:
        """Starts a new episode of that game."""
        self.index = index % len(self.games)
        self.game, task = self.games[self.index]
        self._envs.append(self.game.make(self.options._replace(seed=int(self.rng.integers(2**30)))))
        self.frame, self.score = self._envs[-1].reset().frame[0], 0.0
        self._real, self.forecast = self.simulator.begin(self.frame, task), Forecast(0, 0, 0, 0)
        self.wake()

    def wake(self) -> None:
        """Puts the dream back on the real game's present."""
        self._dream, self.age, self.dreamed_score = self._real, 0, 0.0

    def step(self, action: int | None) -> None:
        """`action` is a person's, or None for the agent's."""
        if self.dreaming:
            self._dream, self.forecast = self.simulator.step(self._dream, action, self.rng)
            self.age, self.dreamed_score = self.age + 1, self.dreamed_score + self.forecast.reward
            if self.rng.random() < self.forecast.termination:
                self.wake()
            return
        predicted, self.forecast = self.simulator.step(self._real, action, self.rng)
        step = self._envs[-1].step(np.array([self.forecast.action]))
        self.frame, self.score = step.frame[0], 0.0 if step.first[0] else self.score + float(step.reward[0])
        self._real = self.simulator.correct(predicted, self.frame, bool(step.first[0]))
        if step.first[0] or self.age >= self.follow:
            self.wake()
        else:
            self._dream, dreamed = self.simulator.step(self._dream, self.forecast.action, self.rng)
            self.age, self.dreamed_score = self.age + 1, self.dreamed_score + dreamed.reward

    def decoded(self) -> np.ndarray:
        """The real frame's tokens and the dream's, as frames."""
        return self.simulator.decode(np.stack([self._real.tokens, self._dream.tokens]))

    def picture(self, player: str, notes: Sequence[str] = ()) -> np.ndarray:
        """uint8 [height, width, 3], with the player's world framed."""
        _, reward, termination, value = self.forecast
        lines = [
            f"{self.game.name}: {player} in the {'dream' if self.dreaming else 'real game'}",
            f"Predicted reward {reward:z.2f}     termination {termination:.1%}     value {value:z.1f}",
            *notes,
        ]
        real, dreamed = video.enlarged(self.frame), video.enlarged(self.decoded()[1])
        top, (height, width) = MARGIN + LINE + 2, real.shape[:2]
        image = Image.new(
            "RGB", (2 * width + 3 * MARGIN, top + height + 2 * MARGIN + LINE * len(lines)), "#202020"
        )
        draw = ImageDraw.Draw(image)
        panels = {
            f"Real: score {self.score:,g}": real,
            f"Dream: {self.age} steps on, score {self.dreamed_score:z,.1f}": dreamed,
        }
        for index, (title, frame) in enumerate(panels.items()):
            left = MARGIN + index * (width + MARGIN)
            if index == self.dreaming:
                draw.rectangle((left - 2, top - 2, left + width + 1, top + height + 1), "#E69F00")
            image.paste(Image.fromarray(frame), (left, top))
            draw.text((left, MARGIN), title, "white", FONT)
        for index, line in enumerate(lines):
            draw.text(
                (MARGIN, top + height + MARGIN + LINE * index),
                line,
                "white" if index < 2 else "#aaaaaa",
                FONT,
            )
        return np.asarray(image)
