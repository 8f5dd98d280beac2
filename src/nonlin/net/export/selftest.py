"""Test vectors for a network's C header, with right answers from `predict` in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from nonlin.net import checkpoint
from nonlin.net.devices import HostArray
from nonlin.net.export.interface import Input, Interface
from nonlin.net.model import Model

ROWS = 4
_MARGIN = 16  # over the error of `predict` in float32, which adds in another order
_FLOOR = 2.0**-18  # of the largest result


def known_answers(interface: Interface) -> tuple[list[HostArray], list[HostArray], list[HostArray]]:
    """Return rows for each input, and the expected values and their tolerances for each output."""
    random = np.random.default_rng(0)
    inputs = [_sample(x, random) for x in interface.inputs]
    feed = {x.layer.name: _fed(x, rows) for x, rows in zip(interface.inputs, inputs, strict=True)}
    models = [_in_dtype(interface.selection.model, dtype) for dtype in ("float64", "float32")]
    expected, tolerances = [], []
    for y in interface.outputs:
        exact, rounded = (model.predict(feed, y.layer.name) for model in models)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(
                [_MARGIN * (rounded - exact), _FLOOR * rounded], posinf=0, neginf=0
            )
        expected.append(np.where(np.isfinite(rounded), exact, rounded).astype(np.float32))
        tolerances.append(np.full(exact.shape, abs(errors).max(), np.float32))
    return inputs, expected, tolerances


def _sample(x: Input, random: np.random.Generator) -> HostArray:
    """Draw ids, or numbers like those of the training data, with empty cells if it has a fill."""
    if x.layer.holds_ids:
        count = len(x.vocabulary) or x.layer.size
        return np.linspace(x.first_id, x.first_id + count - 1, ROWS).astype(np.int32)
    rows = random.uniform(-1, 1, (ROWS, x.width))
    if x.learned.mean and x.learned.scale:
        rows = rows * x.learned.scale[: x.width] + x.learned.mean[: x.width]
    if x.layer.options.encoding == "dates":
        rows = np.floor(rows)
    if x.may_be_empty:
        rows[-1, ::2] = np.nan
    return rows.astype(np.float32)


def _fed(x: Input, rows: HostArray) -> Any:
    """Return the rows in the form that `predict` takes."""
    if x.layer.options.encoding == "dates":
        return rows.astype("datetime64[D]")
    return [x.vocabulary[i - x.first_id] for i in rows] if x.vocabulary else rows


def _in_dtype(model: Model, dtype: str) -> Model:
    saved = checkpoint.snapshot(model)
    return checkpoint.restore(Model, saved._replace(state=saved.state | {"dtype": dtype}), "cpu")
