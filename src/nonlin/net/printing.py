"""Lays out the small tables that are printed for people."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], right_from: int | None = None) -> str:
    """Pad the cells into columns, of which those from `right_from` on are flush right.

    A control character in a cell is escaped, so that a file's text cannot steer the terminal.
    """
    cells = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if right_from is None or i < right_from else ">" for i in range(len(widths))]
    padded = (map("{:{}{}}".format, row, sides, widths) for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded)
