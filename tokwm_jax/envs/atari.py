"""Atari through EnvPool. EnvPool and ale-py are imported on first use, so all else runs without them."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np

from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import FRAME_SHAPE, NUM_ACTIONS, EnvOptions, Step

NOOP, FIRE = 0, 1
SETTLING, WATCHED = 60, 240  # frames: a game waits for FIRE if, after the first, the screen stays still
SERVES = 2  # steps of FIRE for such a game. Sticky actions swallow all 8 frames once in 65,000 episodes.

# ale-py ships these multi-player cartridges, but neither it nor EnvPool can play them.
_UNPLAYABLE = {"combat", "joust", "maze_craze", "warlords"}

# The RAM bytes that hold the player's x and y. They are for measurement, and never reach an agent.
_POSITION_BYTES = {
    "SpaceInvaders": [28],
    "Krull": [83],
    "BeamRider": [41],
    "Hero": [27, 31],
    "StarGunner": [21, 14],
    "MsPacman": [10, 16],
}


@functools.cache
def _roms() -> dict[str, str]:
    """Our name for each game, to ALE's."""
    from ale_py import roms

    return {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids() if rom not in _UNPLAYABLE}


def canonical_name(typed: str) -> str:
    """`MsPacman` for `ms_pacman`, `Ms. Pac-Man`, `ALE/MsPacman-v5`, `MsPacmanNoFrameskip-v4` and the like."""
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$", "", typed.strip().lower())
    bare = re.sub(r"[\s_.*'-]", "", bare)
    for name in _roms():
        if name.lower() == bare:
            return name
    raise unknown("game", typed, _roms(), spelled=bare)


class Cartridge(NamedTuple):
    accepted: tuple[int, ...]  # ALE's ids that it takes at all: not always all 18
    minimal: tuple[int, ...]
    modes: tuple[int, ...]  # with the default first
    difficulties: tuple[int, ...]
    waits_for_fire: bool


def _stands_still(emulator: Any) -> bool:
    for _ in range(SETTLING):
        emulator.act(NOOP)
    screen = emulator.getScreen()
    for _ in range(WATCHED):
        emulator.act(NOOP)
        if (emulator.getScreen() != screen).any():
            return False
    return True


@functools.cache
def cartridge(name: str) -> Cartridge:
    """EnvPool tells only how many actions it has."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setInt("random_seed", 0)
    emulator.loadROM(str(ale_py.roms.get_rom_path(_roms()[name])))
    accepted = tuple(action.value for action in emulator.getLegalActionSet())
    minimal = tuple(action.value for action in emulator.getMinimalActionSet())
    modes, difficulties = tuple(emulator.getAvailableModes()), tuple(emulator.getAvailableDifficulties())
    return Cartridge(accepted, minimal, modes, difficulties, FIRE in minimal and _stands_still(emulator))


def switches(name: str) -> dict[str, tuple[str, ...]]:
    own = cartridge(name)
    return {"mode": tuple(map(str, own.modes)), "difficulty": tuple(map(str, own.difficulties))}


def accepted(name: str) -> tuple[int, ...]:
    return cartridge(name).accepted


def order(name: str) -> tuple[int, ...]:
    return cartridge(name).minimal


def legal_actions(name: str) -> np.ndarray:
    """The minimal action set, as a mask over ALE's 18 ids."""
    return np.isin(np.arange(NUM_ACTIONS), order(name))


class AtariPool:
    """RGB frames, frame skip 4, up to 30 no-ops at the start, raw rewards."""

    def __init__(
        self, name: str, options: EnvOptions, frame: tuple[int, int, int] = FRAME_SHAPE, **variant: int
    ) -> None:
        """`variant` may have a `mode` and a `difficulty`."""
        try:
            import envpool
        except ImportError as error:
            raise InputError(f"{name} needs EnvPool, which does not import: {error}") from error

        self._accepted = np.array(cartridge(name).accepted)
        self._serves = SERVES if cartridge(name).waits_for_fire else 0
        ids = {task.lower(): task for task in envpool.list_all_envs()}
        self._pool = envpool.make_gymnasium(
            ids[f"{name.lower()}-v5"],
            num_envs=options.size,
            seed=options.seed,
            stack_num=1,
            gray_scale=False,
            img_height=frame[0],
            img_width=frame[1],
            frame_skip=4,
            full_action_space=True,  # with the mask, the same as the minimal set
            repeat_action_probability=options.sticky,
            max_episode_steps=options.max_steps + self._serves,
            episodic_life=options.life_loss_ends_episode,
            **variant,
        )
        self._ended = np.zeros(options.size, bool)
        self._bytes, self.positions = _POSITION_BYTES.get(name, []), np.full((options.size, 2), np.nan)

    def _act(self, actions: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        """EnvPool takes a place in the cartridge's own set, and not an id."""
        places = (actions[:, None] == self._accepted).argmax(1)
        frames, reward, terminal, cut, info = self._pool.step(places.astype(np.int32), ids.astype(np.int32))
        self.positions[ids, : len(self._bytes)] = info["ram"][:, self._bytes]
        self._ended[ids] = terminal | cut
        return frames, reward, terminal, cut

    def _serve(self, frames: np.ndarray, first: np.ndarray, ids: np.ndarray) -> None:
        """EnvPool's own FIRE lasts one frame, and a sticky action swallows it."""
        for _ in range(self._serves if first.any() else 0):
            frames[first] = self._act(np.full(first.sum(), FIRE), ids[first])[0]

    def reset(self) -> Step:
        frames, info = self._pool.reset()
        self.positions[:, : len(self._bytes)] = info["ram"][:, self._bytes]
        no = np.zeros(len(frames), bool)
        self._serve(frames, ~no, np.arange(len(frames)))
        return Step(_channels_last(frames), np.zeros(len(frames), np.float32), ~no, no, no)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        count = len(self._ended)
        ids = np.arange(count) if ids is None else ids
        # EnvPool checks nothing: any of these would crash the process or pass unnoticed.
        if actions.shape != ids.shape or not np.isin(actions, self._accepted).all():
            raise ValueError(f"expected {len(ids)} actions among {self._accepted.tolist()}, got {actions}")
        if not 0 < len(np.intersect1d(ids, range(count))) == len(ids):
            raise ValueError(f"expected distinct environment ids below {count}, got {ids}")
        first = self._ended[ids]
        frames, reward, terminal, cut = self._act(actions, ids)
        self._serve(frames, first, ids)
        return Step(_channels_last(frames), reward.astype(np.float32), first, terminal | cut, terminal)


def _channels_last(frames: np.ndarray) -> np.ndarray:
    return np.stack(np.unstack(frames, axis=1), -1)  # several times quicker than copying a transpose
