"""The seam between games, agents and the driver.

The rollout convention, for the whole project: row t holds a frame and the action chosen on it. That
action's outcome (reward, last, terminal) is in row t + 1, with the frame it led to. The action chosen on
a `last` row is ignored and the next row is `first`, so a pair of rows whose second is `first` is no
transition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

NUM_ACTIONS = 18
FRAME_SHAPE = (84, 84, 3)  # the paper's, and a suite's unless it names another
CONSOLE_SHAPE = (210, 160, 3)  # Atari's own screen

Tree = Any  # nested containers of arrays
Values = Any  # one array, on the host or a device
Key = Any  # a raw JAX random key, uint32[2], on the host or a device
Metrics = dict[str, Any]  # name to scalar


class Step(NamedTuple):
    """What environments show, [B] or [B, T]."""

    frame: np.ndarray  # uint8 [..., height, width, 3]
    reward: np.ndarray  # float32, raw
    first: np.ndarray  # bool: an episode starts here
    last: np.ndarray  # bool: an episode ends here, for any reason
    terminal: np.ndarray  # bool: it ends by the game's rules, not by a time limit


class Task(NamedTuple):
    """A game as an agent sees it. Arrays only, so that a new game compiles nothing."""

    game: np.ndarray  # int32 []: position among the run's distinct games; 0 when not `known`
    known: np.ndarray  # bool []: false in task-agnostic evaluation
    legal: np.ndarray  # bool [A]


class Rollout(NamedTuple):
    """T actions in B environments. Its last row of steps is the next rollout's first."""

    steps: Step  # [B, T + 1]
    actions: np.ndarray  # int32 [B, T]
    extras: Tree  # [B, T]: what `Agent.act` returned beside each action


class AgentState(NamedTuple):
    """Everything that an agent has learned or stored. The driver saves and restores it."""

    params: Tree  # the weights; the same on every device
    training: Tree  # optimisers and statistics; the same on every device
    host: Tree  # NumPy arrays, such as replay, which `learn` may write in place


class Agent(Protocol):
    """Owns preprocessing, replay and updates, and holds no run state itself."""

    modes: tuple[str, ...]  # "aware" if it can use a task id, and "agnostic"

    def init(self, key: Key) -> AgentState: ...

    def initial_carry(self, batch: int) -> Tree:
        """The memory of `batch` players that have seen nothing."""

    def act(self, params: Tree, carry: Tree, step: Step, task: Task, key: Key) -> tuple[Any, Tree, Tree]:
        """Actions [B], the next carry and extras [B]. It cannot train, so evaluation cannot leak."""

    def learn(
        self, state: AgentState, rollout: Rollout, task: Task, progress: float, key: Key
    ) -> tuple[AgentState, Metrics]:
        """`progress` is the share of the current game's steps taken before this rollout."""


class Abilities(NamedTuple):
    """What the package's own agents can do beyond `Agent`. They say so in an attribute, `abilities`."""

    # `act` takes a Task with a row for each player, and a carry's arrays are scalars or have such rows.
    mixed_batches: bool = False
    # `learn` needs only T of the steps, and takes a function to call while the device works.
    overlap: bool = False
    # Its `params` and `training` are meant to be bit-identical on all devices and hosts.
    replicated: bool = False


def abilities(agent: Agent) -> Abilities:
    declared = getattr(agent, "abilities", None)
    return declared if isinstance(declared, Abilities) else Abilities()


class Env(Protocol):
    """A pool of environments. Its seed and the actions it was given determine its whole state.

    It may have `positions`, the player's x and y [B, 2] with NaN for unknown. Only diagnostics read them.
    """

    def reset(self) -> Step:
        """Starts every environment. Called once."""

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        """Steps the environments in `ids`, or all. One that has just ended restarts instead."""


class EnvOptions(NamedTuple):
    size: int  # environments in the pool
    seed: int
    sticky: float
    max_steps: int
    life_loss_ends_episode: bool
    picture: str = "auto"
    scoring: bool = False  # so not for training


class Game(NamedTuple):
    name: str
    legal: np.ndarray  # bool [A]
    make: Callable[[EnvOptions], Env]
    order: tuple[int, ...] = ()  # the legal ids as the game itself numbers them, if not from the lowest up

    @property
    def ids(self) -> np.ndarray:
        """The id of each of the game's own actions, which are what programs and episodes count by."""
        return np.array(self.order) if self.order else np.flatnonzero(self.legal)

    def own(self, ids: Values) -> np.ndarray:
        """The reverse of `ids`."""
        return (np.asarray(ids)[..., None] == self.ids).argmax(-1)
