"""What a config's wiring says about its data layers: which are targets, and which are twins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from nonlin.net.config import NodeOptions
from nonlin.net.layers.cost import Cost
from nonlin.net.layers.costs import RankCost
from nonlin.net.layers.data import DataOptions
from nonlin.net.layers.objective import Objective
from nonlin.net.layers.registry import layer_type
from nonlin.net.layers.validation import PnpairValidation

WITHOUT_WEIGHTS = ("addto", "concat", "expand", "pool", "scaling")


class Ranking(NamedTuple):
    """The data layers of a ranker that can train from a plain table.

    `counterparts` maps each data layer of the second tower to that of the tower which is scored.
    """

    grade: str
    query: str
    label: str
    counterparts: dict[str, str]
    scored_is_left: bool


class Roles:
    def __init__(self, layers: Mapping[str, NodeOptions]) -> None:
        self._layers = layers
        self.data = {name: each for name, each in layers.items() if isinstance(each, DataOptions)}

    @cached_property
    def predicted(self) -> dict[str, str]:
        """For each layer that a cost compares with a data layer, the name of that data layer."""
        found: dict[str, str] = {}
        for cost in self._of_kind(Cost):
            output, label = cost.inputs[0], _label(cost)
            compares = output.output == "output" and layer_type(cost.type).label == 1  # type: ignore[attr-defined]
            if compares and label in self.data and output.layer not in self.data:
                found.setdefault(output.layer, label)
        return found

    @cached_property
    def targets(self) -> set[str]:
        """The data layers that are only read as labels, and have no `fill` for a gap."""
        labels = {(each.name, _label(each)) for each in self._of_kind(Objective)}
        edges = {(name, port.layer) for name, each in self._layers.items() for port in each.inputs}
        names = {label for _, label in labels} - {source for _, source in edges - labels}
        return {name for name in names if name in self.data and self.data[name].fill is None}

    @cached_property
    def twins(self) -> dict[str, list[str]]:
        """For each data layer, all that reach the same weights in the same way, and so share their
        preparation. A mean for each would remove what tells the two sides of a pair apart.
        """
        groups = {name: [name] for name in self.data}
        first: dict[Hashable, str] = {}
        for name, each in self.data.items():
            kind = each.encoding, each.size, each.standardize, each.fill, each.vocabulary is None
            for way in self._ways_to_weights(name):
                ours, theirs = groups[name], groups[first.setdefault((kind, way), name)]
                if ours is not theirs:
                    theirs += ours
                    groups |= dict.fromkeys(ours, theirs)
        return groups

    @cached_property
    def ranking(self) -> Ranking | None:
        """Find a `rank-cost` one of whose towers a `pnpair-validation` reads."""
        for cost in self._of_kind(RankCost):
            left, right, label = (port.layer for port in cost.inputs[:3])
            for check in self._of_kind(PnpairValidation):
                scored, grade, query = (port.layer for port in check.inputs[:3])
                if scored in (left, right) and {label, grade, query} <= self.data.keys():
                    pairs = self._counterparts(right if scored == left else left, scored)
                    if pairs is not None:
                        return Ranking(grade, query, label, pairs, scored == left)
        return None

    def _of_kind(self, kind: Any) -> list[NodeOptions]:
        found = [each for each in self._layers.values() if issubclass(layer_type(each.type), kind)]
        return [each for each in found if len(each.inputs) >= layer_type(each.type).arity[0]]

    @cached_property
    def readers(self) -> dict[str, list[tuple[NodeOptions, int]]]:
        """For each layer, those that read it, with the position of that input."""
        readers = defaultdict(list)
        for each in self._layers.values():
            for position, port in enumerate(each.inputs):
                readers[port.layer].append((each, position))
        return readers

    def _ways_to_weights(self, name: str) -> Iterator[Hashable]:
        """Yield each weight that a layer's output meets first, with the steps on the way there."""
        waiting: list[tuple[str, tuple[Any, ...]]] = [(name, ())]
        seen = set()
        while waiting:
            source, steps = waiting.pop()
            for reader, position in self.readers.get(source, ()):
                if reader.type not in WITHOUT_WEIGHTS:
                    yield reader.inputs[position].parameter or f"{reader.name}.w{position}", steps
                elif reader.name not in seen:
                    seen.add(reader.name)
                    waiting.append((reader.name, (*steps, reader.type, position)))

    def _counterparts(self, other: str, scored: str) -> dict[str, str] | None:
        """Walk down both towers in step. Return None if they are not built alike."""
        matched: dict[str, str] = {}
        waiting = [(other, scored)]
        while waiting:
            a, b = (self._layers[name] for name in waiting.pop())
            if a is b or a.name in matched:
                continue
            if a.type != b.type or len(a.inputs) != len(b.inputs):
                return None
            matched[a.name] = b.name
            waiting += [(p.layer, q.layer) for p, q in zip(a.inputs, b.inputs, strict=True)]
        return {name: own for name, own in matched.items() if name in self.data}


def _label(objective: NodeOptions) -> str:
    return objective.inputs[layer_type(objective.type).label].layer  # type: ignore[attr-defined]
