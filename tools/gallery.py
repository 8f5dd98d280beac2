"""Write docs/gallery.md and its pictures, from the registry.

python tools/gallery.py
"""

from io import BytesIO
from math import ceil
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import nonlin as nl
from nonlin.cli import curves, facts, figures, other_names
from nonlin.formulas import piecewise

PAGE = Path(__file__).parents[1] / "docs/gallery.md"
COLUMNS, SPAN = 6, 4
WIDER = {"brelu": 30, "relu6": 8}  # to show the upper kink
HEAD = """# Gallery

<!-- Written by tools/gallery.py. -->

Every built-in function, at its default parameters. `nonlin show NAME` prints an entry, and
`nonlin plot NAME -o FILE.png` draws one, with its measured error.

{notation}
The bounds are for values. An elementwise function's slope keeps {slope}.
[Accuracy](accuracy.md) has the measurements.
"""


def sheets():
    """The elementwise functions' names, by the picture that shows them."""
    pieces = [name for name in nl.names("elementwise") if name in vars(piecewise)]
    return {"smooth": [n for n in nl.names("elementwise") if n not in pieces], "piecewise": pieces}


def picture(sheet):
    return f"images/gallery-{sheet}.png"


def row(name):
    function = nl.get(name)
    return [
        f"`{facts.call(function)}`",
        facts.definition(function),
        facts.error_bounds(function)["value"],
        ", ".join(f"`{other}`" for other in other_names.of(name)),
    ]


def table(names):
    rows = [["function", "definition", "error bound", "other names"], ["---"] * 4, *map(row, names)]
    return "".join("| " + " | ".join(c.replace("|", "\\|") for c in r) + " |\n" for r in rows)


def text():
    slope = facts.error_bounds(nl.gelu)["slope"]
    notation = "".join(f"- {line}\n" for line in facts.NOTATION.values())
    parts = [HEAD.format(notation=notation, slope=slope)]
    for sheet, names in sheets().items():
        image = f"![The value and the slope of {', '.join(names)}]({picture(sheet)})\n"
        parts += [f"## {sheet.capitalize()}\n", image, table(names)]
    for kind, title in {"axis": "Along an axis", "gated": "Gated"}.items():
        parts += [f"## {title}\n", table(nl.names(kind))]
    return "\n".join(parts)


def drawn(names):
    rows = ceil(len(names) / COLUMNS)
    figure = Figure((1.9 * COLUMNS, 1.65 * rows + 0.3), layout="constrained")
    for number, name in enumerate(names, 1):
        axes, span = figure.add_subplot(rows, COLUMNS, number), WIDER.get(name, SPAN)
        x, value, slope = curves.sampled(nl.get(name), -span, span)
        lines = [
            curves.draw(axes, x, value, color="C0", linewidth=2),
            curves.draw(axes, x, slope, color="C1", linewidth=1.2),
        ]
        figures.style(axes, name)
        axes.set_xlim(-span, span)
        axes.tick_params(labelsize=8)
        curves.frame(axes)
    figures.legend(figure, lines, ["value", "slope"])
    return figure


def save_with_few_colours(figure, path):
    """That makes the file about half the size."""
    figure.savefig(full := BytesIO(), dpi=120)
    Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
    for sheet, names in sheets().items():
        save_with_few_colours(drawn(names), PAGE.parent / picture(sheet))
