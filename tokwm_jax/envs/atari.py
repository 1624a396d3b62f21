"""Atari through EnvPool. EnvPool and ale-py are imported on first use, so all else runs without them."""

import functools
import re

import numpy as np
from einops import rearrange

from tokwm_jax.core.errors import InputError, unknown
from tokwm_jax.core.types import NUM_ACTIONS, EnvOptions, Step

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


def legal_actions(name: str) -> np.ndarray:
    """The minimal action set as a mask over ALE's 18 ids. EnvPool tells only its size."""
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.loadROM(str(ale_py.roms.get_rom_path(_roms()[name])))
    return np.isin(np.arange(NUM_ACTIONS), [action.value for action in emulator.getMinimalActionSet()])


class AtariPool:
    """84x84 RGB frames, frame skip 4, up to 30 no-ops at the start, raw rewards."""

    def __init__(self, name: str, options: EnvOptions) -> None:
        try:
            import envpool
        except ImportError as error:
            raise InputError(f"{name} needs EnvPool, which does not import: {error}") from error

        ids = {task.lower(): task for task in envpool.list_all_envs()}
        self._pool = envpool.make_gymnasium(
            ids[f"{name.lower()}-v5"],
            num_envs=options.size,
            seed=options.seed,
            stack_num=1,
            gray_scale=False,
            frame_skip=4,
            full_action_space=True,  # with the mask, the same as the minimal set
            repeat_action_probability=options.sticky,
            max_episode_steps=options.max_steps,
            episodic_life=options.life_loss_ends_episode,
        )
        self._ended = np.zeros(options.size, bool)
        self._bytes, self.positions = _POSITION_BYTES.get(name, []), np.full((options.size, 2), np.nan)

    def reset(self) -> Step:
        frames, info = self._pool.reset()
        self.positions[:, : len(self._bytes)] = info["ram"][:, self._bytes]
        no = np.zeros(len(frames), bool)
        return Step(_channels_last(frames), np.zeros(len(frames), np.float32), ~no, no, no)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        count = len(self._ended)
        ids = np.arange(count) if ids is None else ids
        # EnvPool checks nothing: any of these would crash the process or pass unnoticed.
        if actions.shape != ids.shape or not np.isin(actions, range(NUM_ACTIONS)).all():
            raise ValueError(f"expected {len(ids)} actions from 0 to {NUM_ACTIONS - 1}, got {actions}")
        if not 0 < len(np.intersect1d(ids, range(count))) == len(ids):
            raise ValueError(f"expected distinct environment ids below {count}, got {ids}")
        frames, reward, terminal, cut, info = self._pool.step(actions.astype(np.int32), ids.astype(np.int32))
        self.positions[ids, : len(self._bytes)] = info["ram"][:, self._bytes]
        first, last = self._ended[ids], terminal | cut
        self._ended[ids] = last
        return Step(_channels_last(frames), reward.astype(np.float32), first, last, terminal)


def _channels_last(frames: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rearrange(frames, "b c h w -> b h w c"))
