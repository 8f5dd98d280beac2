"""Evaluates a network on a feed of any size, one part at a time."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from nonlin.net.data.batches import Dataset, Partitions
from nonlin.net.errors import DataError
from nonlin.net.layers.objective import Objective
from nonlin.net.model import Model
from nonlin.net.scores import Scorer
from nonlin.net.wiring import needed_for

log = logging.getLogger("nonlin.net")


def allowed(model: Model, feed: Any) -> list[Objective]:
    """Return the objectives that an opened feed has the data for.

    If there are none, return all, so that reading the feed names what it lacks.
    """
    every, preparation = list(model.objectives.values()), model.preparation
    if not preparation.absent(feed, needed_for(model.layers, every)):
        return every
    lacking = {each: preparation.absent(feed, needed_for(model.layers, [each])) for each in every}
    if all(lacking.values()):
        return every
    for objective, names in lacking.items():
        if names and not isinstance(feed, Dataset):
            log.warning("%s is left out: the data has nothing for %r", objective.name, names[0])
    return [objective for objective in every if not lacking[objective]]


def evaluated(
    model: Model,
    feed: Any,
    names: Sequence[str],
    batch_size: int,
    scorer: Scorer | None = None,
) -> dict[str, float]:
    """Return the figure of each objective in `names`, or of all that the feed allows."""
    if not isinstance(feed, Dataset | Partitions):
        feed = model.preparation.opened(feed)
    objectives = [model.objectives.named(name) for name in names] or allowed(model, feed)
    layers, tallies, samples = needed_for(model.layers, objectives), [], 0
    for data in model.preparation.parts(feed, layers, labelled=True):
        if data.samples:
            tallies += model.predictor.evaluate(objectives, layers, data, batch_size)
            samples += data.samples
            if scorer:
                scorer.add(data, objectives)
    if objectives and not samples:
        raise DataError("the data has no rows")
    by_objective = zip(objectives, zip(*tallies, strict=True), strict=True)
    return {objective.name: objective.result(parts, samples) for objective, parts in by_objective}
