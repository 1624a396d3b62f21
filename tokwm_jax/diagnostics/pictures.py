"""Rows of frames, to be compared by eye."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

COLUMNS = 8


def save(strips: Mapping[str, Sequence[np.ndarray]], path: Path) -> None:
    """Under each title, rows [COLUMNS, height, width, 3] of values in [0, 1]."""
    tall = [len(rows) * np.divide(*rows[0].shape[1:3]) for rows in strips.values()]
    height = sum(0.35 + 1.35 * rows for rows in tall)
    figure = Figure(figsize=(11, height), layout="constrained")
    for axes, (title, rows) in zip(
        figure.subplots(len(strips), squeeze=False)[:, 0], strips.items(), strict=True
    ):
        framed = np.pad(
            np.stack(rows).clip(0, 1), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1
        )
        axes.imshow(np.vstack([np.hstack(list(row)) for row in framed]), interpolation="nearest")
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
