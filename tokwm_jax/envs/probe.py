"""Three tiny games with known best scores, as proof that the pipeline is wired right.

On a 4x4 board a block falls one row a step from a random column, and the player slides along the
bottom row. Apart from their colours the games look alike, and the same board calls for different actions:

    catch   +1 for each block that lands on the player. Ten blocks, then a time limit. Best: 10.
    dodge   +1 for each block that misses; a hit ends the episode. Ten blocks at most. Best: 10.
    shoot   One block, and left and right are swapped. FIRE ends the episode and pays 100 if the player
            is under the block; so does its landing, which pays nothing. Best: 100.

Actions are never sticky here, or the best scores could not be reached.
"""

import numpy as np

from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, EnvOptions, Step

NOOP, FIRE, RIGHT, LEFT = 0, 1, 3, 4  # ALE's ids
SIDE, CELL, BLOCKS = 4, 20, 10  # board cells, pixels to a cell, blocks to an episode

BACKGROUNDS = {"catch": (0, 0, 96), "dodge": (96, 0, 0), "shoot": (0, 96, 0)}


def legal_actions(name: str) -> np.ndarray:
    return np.isin(
        np.arange(NUM_ACTIONS), [NOOP, RIGHT, LEFT, FIRE] if name == "shoot" else [NOOP, RIGHT, LEFT]
    )


class Board:
    """One environment."""

    def __init__(self, name: str, rng: np.random.Generator, max_steps: int) -> None:
        self.name, self.rng, self.max_steps = name, rng, min(max_steps, BLOCKS * (SIDE - 1))
        self.player = self.row = self.column = self.steps = 0
        self.ended = True

    def _new_block(self) -> None:
        self.row, self.column = 0, int(self.rng.integers(SIDE))

    def step(self, action: int) -> tuple[float, bool, bool, bool]:
        """Reward, first, last, terminal."""
        if self.ended:
            # From a middle column, every block can be reached with a step to spare.
            self.player, self.steps, self.ended = int(self.rng.integers(1, SIDE - 1)), 0, False
            self._new_block()
            return 0.0, True, False, False

        move = {RIGHT: 1, LEFT: -1}.get(action, 0) * (-1 if self.name == "shoot" else 1)
        self.player = min(max(self.player + move, 0), SIDE - 1)
        self.row, self.steps = self.row + 1, self.steps + 1
        landed, under = self.row == SIDE - 1, self.player == self.column
        if self.name == "catch":
            reward, terminal = float(landed and under), False
        elif self.name == "dodge":
            reward, terminal = float(landed and not under), landed and under
        else:
            reward, terminal = 100.0 * (action == FIRE and under), action == FIRE or landed
        if landed and not terminal:
            self._new_block()
        self.ended = terminal or self.steps == self.max_steps
        return reward, False, self.ended, terminal

    def draw(self) -> np.ndarray:
        frame = np.full(FRAME_SHAPE, BACKGROUNDS[self.name], np.uint8)
        top, left = self.row * CELL, self.column * CELL
        frame[top + 2 : top + 12, left + 5 : left + 15] = (255, 224, 64)
        top, left = (SIDE - 1) * CELL, self.player * CELL
        frame[top + 12 : top + 18, left + 1 : left + 19] = (255, 255, 255)
        return frame


class ProbePool:
    def __init__(self, name: str, options: EnvOptions) -> None:
        streams = np.random.default_rng(options.seed).spawn(options.size)
        self.boards = [Board(name, rng, options.max_steps) for rng in streams]

    @property
    def positions(self) -> np.ndarray:
        return np.array([(board.player, np.nan) for board in self.boards])

    def reset(self) -> Step:
        return self.step(np.zeros(len(self.boards), np.int32))

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        boards = self.boards if ids is None else [self.boards[index] for index in ids]
        outcomes = [board.step(action) for board, action in zip(boards, actions.tolist(), strict=True)]
        reward, first, last, terminal = map(np.array, zip(*outcomes, strict=True))
        return Step(
            np.stack([board.draw() for board in boards]), reward.astype(np.float32), first, last, terminal
        )
