"""Styles and saves the pictures that the commands draw."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nonlin.files import check_writable, replacing

_SUFFIXES = (".png", ".svg", ".pdf")
_LEGEND_COLUMNS = 6


def check_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"a picture must be a .png, .svg or .pdf file, not {path}")
    check_writable(path)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=120)


def colours(count: int) -> list[Any]:
    """Return distinct colours for a few lines, or a gradient for many."""
    if count <= 10:
        return [f"C{i}" for i in range(count)]
    return [colormaps["turbo"](0.05 + 0.9 * i / (count - 1)) for i in range(count)]


def style(axes: Axes, title: str, across: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(across)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def legend(figure: Any, lines: Sequence[Artist], labels: Sequence[str]) -> None:
    """Put a legend below the panels. The labels are a user's text, so they are drawn as they are.

    Matplotlib would otherwise read a `$` as TeX, and hide a label that starts with an underscore.
    """
    drawn = figure.legend(
        lines, ["x"] * len(lines), loc="outside lower center", ncols=_LEGEND_COLUMNS, frameon=False
    )
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
