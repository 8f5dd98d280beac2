"""Merges neighbouring calls into regions, each of which can run at one place in the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from torch.fx import Node

from nonlin.torch.compiler.nodes import has_effects


class Frame(Protocol):
    """What the calls in one region have in common, such as their shape."""

    def joined(self, reader: Self) -> Self | None:
        """Return the frame of this region together with one that reads it, if they can be one."""


@dataclass(eq=False)
class Region:
    """Nodes that run together. A region without a frame is one node that joins nothing."""

    nodes: list[Node]
    frame: Any = None
    parts: list[Region] = field(default_factory=list)  # the regions that were merged into it

    @property
    def inputs(self) -> list[Node]:
        inside = set(self.nodes)
        read = (source for node in self.nodes for source in node.all_input_nodes)
        return [source for source in dict.fromkeys(read) if source not in inside]

    @property
    def outputs(self) -> list[Node]:
        inside = set(self.nodes)
        return [node for node in self.nodes if not inside.issuperset(node.users)]


def merged(parts: Sequence[Region], is_final: Callable[[Node], bool]) -> list[Region]:
    """Merge each part into the regions that it reads, and return all in an order that can run.

    A region is open until something outside reads it, and until then it moves down to each part
    that joins it. A closed region stays where it is, so a part joins it only if the part's other
    inputs come earlier. Nothing moves past a call with effects. No part joins the region of a
    value that `is_final`.
    """
    place: dict[Region, int] = {}
    owner: dict[Node, Region] = {}
    closed: set[Region] = set()
    fence = -1
    for position, part in enumerate(parts):
        region, inputs = Region(list(part.nodes), part.frame, [part]), part.inputs
        sources = sorted({owner[node] for node in inputs}, key=place.__getitem__, reverse=True)
        barred = {owner[node] for node in inputs if is_final(node)}
        candidates = [x for x in sources if x.frame and x not in barred and place[x] > fence]
        place[region] = position
        for source in candidates if part.frame else ():
            can_move_up = source is sources[0] and _only_closed(candidates, closed, part)
            if (source not in closed or can_move_up) and (
                frame := source.frame.joined(region.frame)
            ):
                region.nodes[:0], region.parts[:0], region.frame = source.nodes, source.parts, frame
                earlier = place.pop(source)
                if source in closed:
                    place[region] = earlier
                    closed.add(region)
                    break
        closed.update(sources)
        owner.update(dict.fromkeys(region.nodes, region))
        if not part.frame and any(map(has_effects, part.nodes)):
            fence = position
    return sorted(place, key=place.__getitem__)


def _only_closed(candidates: Sequence[Region], closed: set[Region], part: Region) -> bool:
    """An open region is the better one to join, as its values then need not be stored."""
    return not any(x not in closed and x.frame.joined(part.frame) for x in candidates)
