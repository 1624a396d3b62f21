"""What makes a figure fit for print: its width, type and colours."""

import math
import re
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from tokwm_jax.analysis.tables import printable

PAGE, COLUMN = 6.75, 3.25  # inches, of a paper in two columns
LINE = 0.125  # inches that a line of text takes

# Okabe and Ito's colours for colour-blind readers, without their yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")

# For `matplotlib.style.context`. The defaults come first, so that a user's matplotlibrc changes nothing.
PRINT: list[Any] = [
    "default",
    {
        "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
        "font.size": 7,
        "axes.titlesize": 7,
        "axes.titlepad": 3,
        "axes.linewidth": 0.6,
        "xtick.labelsize": 6,
        "ytick.labelsize": 6,
        "xtick.major.size": 2,
        "ytick.major.size": 2,
        "xtick.major.pad": 2,
        "ytick.major.pad": 2,
        "figure.labelsize": 7,
        "figure.titlesize": 7,
        "legend.columnspacing": 1.2,
    },
]


def inches(text: str, size: float = 7) -> float:
    """The width of the longest line."""
    font = FontProperties(size=size)
    return (
        max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))
        / 72
    )


def wrapped(text: str, width: float, size: float = 7) -> str:
    """A user's name, in lines no wider than `width` inches. They end at a space or a colon if they can, and
    otherwise where a sign joins two words. A word that is too wide even alone is cut short."""

    def fits(line: str) -> bool:
        return inches(line.strip(), size) <= width

    def pieces(part: str, breaks: Sequence[str]) -> list[str]:
        if fits(part):
            return [part]
        if breaks:
            return [x for word in re.split(breaks[0], part) if word for x in pieces(word, breaks[1:])]
        kept = next((part[:end] for end in range(len(part), 0, -1) if fits(f"{part[:end]}…")), "")
        return [f"{kept}… "]

    lines = [""]
    for piece in pieces(printable(text), (r"(?<=[ :,])", r"(?<=[-_/=+.])")):
        if lines[-1] and not fits(lines[-1] + piece):
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def height(texts: Sequence[str], size: float = 7) -> float:
    """In inches, of the tallest."""
    return LINE * (size / 7) * max((text.count("\n") + 1 for text in texts), default=0)


def grow(figure: Figure, more: float) -> None:
    figure.set_figheight(figure.get_figheight() + more)


def add_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """Above the panels, in as many columns as fit. The figure grows to hold it."""
    room, handle = figure.get_figwidth() - 0.1, 0.4
    names = [wrapped(name, room - handle) for name in names]
    rows = math.ceil(len(names) / max(1, int(room / (max(map(inches, names), default=0) + handle))))
    columns = math.ceil(len(names) / rows) if rows else 1
    legend = figure.legend(
        handles, ["name"] * len(names), loc="outside upper center", ncols=columns, frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        # Set afterwards, because a legend hides labels that start with an underscore.
        text.set(text=name, parse_math=False)
    grow(figure, rows * (height(names) + 0.03) + 0.1)


def add_footer(figure: Figure, *lines: str) -> None:
    if text := "\n".join(wrapped(line, figure.get_figwidth() - 0.1) for line in lines if line):
        figure.supxlabel(text)
        grow(figure, height([text]) + 0.05)
