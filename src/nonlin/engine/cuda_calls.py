"""Runs an operation on CUDA arrays, and caches its launches for calls that have the same layouts.

Checking and planning a call takes longer than most kernels run. A repeated call only allocates its
results and puts the new addresses and numbers into the launches of the first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import permutations, zip_longest
from typing import Any

from nonlin.backends.cuda.device import CudaDevice, launcher
from nonlin.backends.gpu.device import scratch_layout, seed_words
from nonlin.engine import on_device
from nonlin.engine.operation import Operation

_WIDEST_ACCESS = 16  # bytes; kernels depend on no greater alignment, and new arrays have this one


def run(
    library: type[CudaDevice],
    operation: Operation,
    arguments: Sequence[Any],
    outs: Sequence[Any] = (),
    seed: Any = None,
) -> tuple[Any, ...]:
    """Launch on the library's current device and stream. `seed` replaces the operation's own."""
    (ordinal, stream), random = library.current(), operation.random
    if random and seed is None:
        seed = random.seed
    key: list[Any] = [library, ordinal, random and (random[1:], type(seed))]
    addresses = []
    for x in (*arguments, *outs):
        if type(x) in library.array_types:
            addresses.append(address := library.address_of(x))
            key += library.kind_of(x), address % _WIDEST_ACCESS
        else:
            key.append(type(x))
    if outs:
        key += map(addresses.index, addresses)
    repeat = operation.launches.get(tuple(key))
    if repeat and (results := repeat(stream, addresses, arguments, outs, seed)):
        return results  # type: ignore[no-any-return]

    device = library()
    drawn = operation.drawing(random._replace(seed=seed)) if random else operation
    results = tuple(on_device.run(device, drawn, arguments, outs))
    if not (repeat or operation.by) and (repeat := _repeat_of(device, arguments, outs, results)):
        operation.launches.put(tuple(key), repeat)
    return results


def _repeat_of(
    device: CudaDevice, arguments: Sequence[Any], outs: Sequence[Any], results: Sequence[Any]
) -> Callable[..., tuple[Any, ...] | None] | None:
    """Return a function that repeats the call which `device` has just made.

    There is none unless that call was one plan on the caller's own arrays, with nothing uploaded or
    copied. The function itself returns None if an `out` comes too near to another array.
    """
    arrays = [x for x in arguments if type(x) is not float]
    if len(device.executed) != 1 or {*map(type, (*arrays, *results))} - device.array_types:
        return None
    (plan, views), address_of = device.executed[0], device.address_of
    if [id(view.memory.owner) for view in views] != [id(x) for x in (*arrays, *results)]:
        return None
    made = views[len(arrays) :]
    allocators = [
        device.allocator(device.layout_of(x)) if out is None else None
        for x, out in zip_longest(results, outs)
    ]
    scratch = [device.allocator(scratch_layout(size), temporary=True) for size in plan.scratch]
    starts = [*(view.start for view in views), *[0] * len(scratch)]
    launches = [launcher(device.ordinal, launch, starts) for launch in plan.launches]

    written = [view for view, out in zip(made, outs, strict=False) if out is not None]
    spans = [view.layout.span() for view in (*views[: len(arrays)], *written)]
    too_near = [
        (i, j, spans[i][0] - spans[j][1], spans[i][1] - spans[j][0])
        for i, j in permutations(range(len(spans)), 2)
        if i >= len(arrays)
    ]

    def repeat(
        stream: int, addresses: list[int], arguments: Sequence[Any], outs: Sequence[Any], seed: Any
    ) -> tuple[Any, ...] | None:
        if outs:
            for i, j, low, high in too_near:
                distance = addresses[j] - addresses[i]  # the key says where this is 0
                if distance and low < distance < high:
                    return None
            results = [new() if new else outs[j] for j, new in enumerate(allocators)]
            del addresses[len(arrays) :]
        else:
            results = [new() for new in allocators]  # type: ignore[misc]
        temporaries = scratch and [new() for new in scratch]
        addresses += map(address_of, results + temporaries)
        numbers = arguments if seed is None else (*arguments, *seed_words(seed))
        for launch in launches:
            launch(stream, addresses, numbers)
        return tuple(results)

    return repeat
