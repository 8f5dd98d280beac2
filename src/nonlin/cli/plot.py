"""`nonlin plot`: draws activations to a picture file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, BadParameter, Option

from nonlin.cli import facts
from nonlin.cli.arguments import NAME_HELP, Settings, find, numbers


def plot(
    functions: Annotated[list[str], Argument(help=NAME_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    span: Annotated[str, Option("--range", metavar="LOW,HIGH", help="Of the input.")] = "-5,5",
    settings: Settings = None,
    beside_torch: Annotated[
        bool, Option("--torch", help="Also draw PyTorch's error, where it has the function.")
    ] = False,
) -> None:
    """Draw functions' values, slopes and float32 errors."""
    from nonlin.cli import curves, figures

    figures.check_path(output)
    ends, found = numbers("--range", span), {}
    if len(ends) != 2 or not ends[0] < ends[1] or max(map(abs, ends)) > np.finfo("f4").max.item():
        raise BadParameter(f"--range takes LOW,HIGH, rising and within float32, not {span}")
    for name in functions:
        function = find(name, settings)
        if function.kind != "elementwise":
            raise ValueError(f"{name} is not a function of one number, so it has no curve")
        changed = ", ".join(facts.assignment(*each) for each in function.overrides.items())
        label = name.rpartition(".py:")[2]
        found[f"{label} ({changed})" if changed else label] = function
    figures.save(curves.comparison(found, ends[0], ends[1], beside_torch), output)
