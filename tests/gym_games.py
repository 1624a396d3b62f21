"""Gymnasium environments of every shape, as a user's module would register them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Half(gymnasium.Env):
    """Its picture's left half is white. It pays each action's own number, and ends after three steps."""

    def __init__(self, space, actions=Discrete(3, start=5), render_mode=None):  # noqa: B008
        self.observation_space, self.action_space, self.render_mode = space, actions, render_mode

    def _picture(self, space):
        if isinstance(space, Dict):
            return {key: self._picture(part) for key, part in space.items()}
        left = np.indices(space.shape)[-1 if space.shape[-1] > 4 else 1 % len(space.shape)] < 5
        return np.where(left, space.high, space.low)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._picture(self.observation_space), {}

    def step(self, action):
        self.steps += 1
        return (
            self._picture(self.observation_space),
            action + self.np_random.random() / 2,
            self.steps == 3,
            False,
            {},
        )


class Rendered(Half):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def render(self):
        return self._picture(Box(0, 255, (300, 10, 3), np.uint8))


PICTURES = {
    "Grey": Box(0, 255, (7, 10), np.uint8),
    "OneChannel": Box(0, 1, (200, 10, 1), np.uint8),
    "Colour": Box(-1, 1, (6, 10, 3), np.float32),
    "ChannelsFirst": Box(0, 255, (3, 6, 10), np.uint8),
    "Entry": Dict(screen=Box(0, 1, (6, 10), np.float64), speed=Box(0, 1, (2,))),
}
for name, space in PICTURES.items():
    gymnasium.register(f"Tests/{name}-v0", Half, kwargs={"space": space})
gymnasium.register(
    "Tests/Rendered-v0", Rendered, kwargs={"space": Dict(symbols=Box(0, 255, (7, 7, 3), np.uint8))}
)
gymnasium.register("Tests/Vector-v0", Half, kwargs={"space": Box(0, 1, (4,))})
gymnasium.register("Tests/Steering-v0", Half, kwargs={"space": PICTURES["Grey"], "actions": Box(0, 1)})
gymnasium.register("Tests/Many-v0", Half, kwargs={"space": PICTURES["Grey"], "actions": Discrete(19)})
