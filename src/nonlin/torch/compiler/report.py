"""Says what the backend fused, and what it left to PyTorch and why."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from torch.fx import Node

from nonlin.torch.compiler import networks, nodes, stand_ins
from nonlin.torch.compiler.grouping import Region


class Decision(NamedTuple):
    """A region that runs as one kernel, or the calls that are left to PyTorch for one reason."""

    kind: Literal["formula", "network", "left"]
    calls: tuple[str, ...]
    detail: str  # the region's shape, or the reason

    def __str__(self) -> str:
        counts = Counter(self.calls).items()
        calls = ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts)
        return f"{self.kind}, {self.detail}: {calls}"


def decisions(
    regions: Sequence[Region], fused: Collection[Region], reasons: Mapping[Node, str]
) -> Iterator[Decision]:
    left: dict[str, list[str]] = defaultdict(list)
    for region in regions:
        calls = [node for node in sorted(region.nodes) if nodes.is_call(node)]
        if region not in fused:
            for node in filter(nodes.is_tensor, calls):
                if node.target in stand_ins.ALONE:
                    yield Decision("formula", _names([node]), f"on {_sizes(node.args[0])}")
                else:
                    left[_reason(node, reasons)].append(nodes.name_of(node))
        elif isinstance(region.frame, networks.Stack):
            yield Decision("network", _names(calls), f"on rows {list(region.frame.rows)}")
        else:
            yield Decision("formula", _names(calls), f"on {list(region.frame.shape)}")
    for reason, names in left.items():
        yield Decision("left", tuple(names), f"because {reason}")


def _sizes(node: Node) -> list[object]:
    return list(nodes.shape_of(node))


def _names(calls: Sequence[Node]) -> tuple[str, ...]:
    return tuple(map(nodes.name_of, calls))


def _reason(node: Node, reasons: Mapping[Node, str]) -> str:
    if networks.as_linear(node):
        return "the network kernel takes only narrow float32 and float64 products"
    return reasons.get(node, "its result is a mask or a view, which no kernel stores")
