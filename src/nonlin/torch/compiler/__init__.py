"""The backend that `torch.compile(model, backend="nonlin")` finds.

It works on Dynamo's own graph, with no AOTAutograd and no C compiler. Each region that nonlin can
run as one kernel becomes one call, and every other node stays as PyTorch's own eager call.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from nonlin.expr.graph import FormulaError
from nonlin.torch.compiler import attention, formulas, networks, nodes, rewriting, stand_ins
from nonlin.torch.compiler.calls import Call, NotAFormulaError, as_call
from nonlin.torch.compiler.formula_kernels import FormulaKernels
from nonlin.torch.compiler.grouping import Region
from nonlin.torch.compiler.report import Decision, decisions
from nonlin.torch.fusion import Fusion, Kernels

__all__ = ["Decision", "backend"]


def backend(
    module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compile one graph. The one option, `report`, is called with each `Decision`."""
    report = _report_of(dict(options or {}))
    graph = module.graph
    rewriting.forget_size_queries(graph)
    rewriting.simplify_casts(graph)
    stand_ins.drop_idle_dropouts(graph)
    write_in_place_again = rewriting.write_out_of_place(graph)
    attention.spell_out(graph)
    stand_ins.replace_calls(graph)
    rewriting.unbind_together(graph)

    calls: dict[Node, Call] = {}
    reasons: dict[Node, str] = {}
    for node in filter(nodes.is_call, graph.nodes):
        try:
            calls[node] = as_call(node)
        except NotAFormulaError as error:
            reasons[node] = str(error)
    regions = networks.find(formulas.find(list(graph.nodes), calls))

    fusions: dict[Region, tuple[Fusion, list[Node]]] = {}
    overwritten = _overwritten_later(regions)
    for region in regions:
        try:
            if region.frame:
                fusions[region] = _fusion(region, calls, overwritten[region])
        except (NotAFormulaError, FormulaError) as error:
            reasons.update(dict.fromkeys(region.nodes, str(error)))
    for node in (node for region in regions if region not in fusions for node in region.nodes):
        write_in_place_again(node)
    for decision in decisions(regions, fusions.keys(), reasons) if report else ():
        report(decision)
    return GraphModule(module, _rebuilt(regions, fusions)).forward  # type: ignore[no-any-return]


def _report_of(options: dict[str, Any]) -> Any:
    report = options.pop("report", None)
    if options:
        raise TypeError(f"the nonlin backend has the option 'report', not {options.popitem()[0]!r}")
    if report is not None and not callable(report):
        raise TypeError(f"report must be a function, such as print, not {report!r}")
    return report


def _overwritten_later(regions: Sequence[Region]) -> dict[Region, set[Any]]:
    """Map each region to the storages that a later call writes to."""
    found: dict[Region, set[Any]] = {}
    storages: set[Any] = set()
    for region in reversed(regions):
        found[region] = storages
        if written := [x for node in region.nodes for x in nodes.written_by(node)]:
            storages = storages | set(map(nodes.storage_of, written)) - {None}
    return found


def _fusion(
    region: Region, calls: Mapping[Node, Call], overwritten: set[Any]
) -> tuple[Fusion, list[Node]]:
    """Return the region as one call, and the nodes that the call takes."""
    is_network = isinstance(region.frame, networks.Stack)
    if not region.outputs or not (is_network or formulas.gains(region, calls)):
        raise NotAFormulaError("one kernel would not be quicker")
    tensors = [x for x in region.inputs if nodes.is_tensor(x)]
    is_tracked = any(nodes.example(y).requires_grad for y in region.outputs)
    if is_tracked and not overwritten.isdisjoint(map(nodes.storage_of, tensors)):
        raise NotAFormulaError("backward would need an input that is overwritten later")
    seeds = [x for x in region.inputs if x.target is stand_ins.host_seed]
    numbers = [x for x in region.inputs if x not in tensors and x not in seeds]
    kernels: Kernels = (networks.kernels_of if is_network else FormulaKernels)(
        region, calls, tensors, numbers
    )
    arguments = [*tensors, *numbers, *seeds]
    name = "network" if is_network else "formula"
    return Fusion(name, kernels, _reference(region, arguments), len(tensors)), arguments


def _reference(region: Region, arguments: Sequence[Node]) -> Callable[..., Any]:
    """Return the region's own calls as a function."""
    graph = Graph()
    copies = {node: graph.placeholder(f"x{i}") for i, node in enumerate(arguments)}
    for node in sorted(region.nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in region.outputs])
    return GraphModule({}, graph).forward  # type: ignore[no-any-return]


def _rebuilt(
    regions: Sequence[Region], fusions: Mapping[Region, tuple[Fusion, list[Node]]]
) -> Graph:
    graph = Graph()
    copies: dict[Node, Node] = {}
    for region in regions:
        if region not in fusions:
            for node in sorted(region.nodes):
                copies[node] = graph.node_copy(node, copies.__getitem__)
            continue
        fusion, arguments = fusions[region]
        results = graph.call_function(fusion, tuple(copies[node] for node in arguments))
        for j, node in enumerate(region.outputs):
            copies[node] = graph.call_function(operator.getitem, (results, j))
    return graph
