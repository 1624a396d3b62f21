"""A session in a window, with the keyboard. pygame comes with the `play` extra."""

import itertools
import os
import sys
import time
from collections.abc import Collection

import numpy as np

from tokwm_jax.core.errors import InputError
from tokwm_jax.core.types import Game
from tokwm_jax.viewer import video
from tokwm_jax.viewer.session import Session

# ALE's action ids by (up - down, right - left). FIRE adds 8 to a move.
MOVES = {
    (0, 0): 0,
    (1, 0): 2,
    (0, 1): 3,
    (0, -1): 4,
    (-1, 0): 5,
    (1, 1): 6,
    (1, -1): 7,
    (-1, 1): 8,
    (-1, -1): 9,
}
DIGITS = "0123456789abcefhij"  # a Gymnasium game's actions; d and g are commands
HELP = "Tab: you or the agent   D: dream or real   G: next game   R: restart   P: pause   Esc: quit"


def has_screen() -> bool:
    displays = ("DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(name) for name in displays)


def pressed_action(game: Game, keys: Collection[str]) -> int | None:
    """For the keys that are down, by pygame's names. None where the game should wait for a key."""
    if game.name.startswith("gym:"):  # its action 0 need not mean "do nothing"
        return next((index for index in range(game.legal.sum()) if DIGITS[index] in keys), None)
    up, right = ("up" in keys) - ("down" in keys), ("right" in keys) - ("left" in keys)
    moves = [MOVES[up, right], MOVES[0, right], MOVES[up, 0]]
    fired = [move + 8 for move in moves if move] + [1] if "space" in keys else []
    # The nearest that the game allows.
    return next(int(action) for action in (*fired, *moves, *np.flatnonzero(game.legal)) if game.legal[action])


def show(session: Session, rate: float, steps: int | None) -> float:
    """Until the window is closed, or for `steps` frames. Gives the median frames a second."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        import pygame
    except ImportError as error:
        raise InputError(f"a window needs pygame: {video.EXTRA}, or pass --video FILE.gif") from error

    def picture() -> np.ndarray:
        count = int(session.game.legal.sum())
        moves = (
            f"Keys {' '.join(DIGITS[:count])}: act"
            if session.game.name.startswith("gym:")
            else "Arrows: move   Space: fire"
        )
        player = ("you play" if person else "the agent plays") + (" (paused)" if paused else "")
        return session.picture(player, [moves, HELP])

    person, paused, held, times = True, False, set[str](), [time.monotonic()]
    try:
        pygame.display.init()
        screen, clock = pygame.display.set_mode(picture().shape[1::-1]), pygame.time.Clock()
    except pygame.error as error:
        raise InputError(f"cannot open a window: {error}; pass --video FILE.gif") from error
    pygame.display.set_caption("tokwm play")
    try:
        for _ in itertools.islice(itertools.count(), steps):
            tapped = set()  # so that a key which is let go within one frame still counts
            for event in pygame.event.get():
                key = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
                if event.type == pygame.KEYUP:
                    held.discard(key)
                elif key or event.type == pygame.QUIT:
                    held.add(key)
                    tapped.add(key or "escape")
            if "escape" in tapped:
                break
            person, paused = person ^ ("tab" in tapped), paused ^ ("p" in tapped)
            if "d" in tapped or ("r" in tapped and session.dreaming):
                session.dreaming ^= "d" in tapped
                session.wake()
            elif tapped & {"g", "r"}:
                session.choose(session.index + ("g" in tapped))
            action = pressed_action(session.game, held | tapped) if person else None
            if not paused and not (person and action is None):
                session.step(action)
            pygame.surfarray.blit_array(screen, picture().swapaxes(0, 1))
            pygame.display.flip()
            clock.tick(rate)
            times.append(time.monotonic())
    finally:
        pygame.display.quit()
    return 1 / float(np.median(np.diff(times))) if len(times) > 1 else 0.0
