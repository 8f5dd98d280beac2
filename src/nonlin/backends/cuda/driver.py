"""Every call into cuda-core."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from nonlin.codegen.gpu.schedule import ENTRY, Kernel


@cache
def _core() -> Any:
    try:
        import cuda.core
    except ImportError as error:
        raise ImportError(
            "CUDA needs cuda-core: pip install '.[cuda]' in the source folder"
        ) from error
    return cuda.core


def device_count() -> int:
    try:
        return len(_core().Device.get_all_devices())
    except ImportError:
        return 0
    except (RuntimeError, _core().CUDAError):  # no driver, or no card
        return 0


def compiled(source: str, architecture: str) -> Any:
    """A cubin for an architecture such as "90". It needs no card. Only our own FMAs are fused."""
    options = _core().ProgramOptions(arch=f"sm_{architecture}", std="c++17", fma=False)
    return _core().Program(source, "c++", options).compile("cubin")


@cache  # never unloaded, since a captured graph holds only the address of its code
def _loaded(source: str, ordinal: int) -> Any:
    return compiled(source, _core().Device(ordinal).arch).get_kernel(ENTRY)


def launch(
    ordinal: int, stream: int, kernel: Kernel, groups: int, arguments: Sequence[Any]
) -> None:
    """The caller's library must have made `ordinal` its current device."""
    core = _core()
    core.Device(ordinal).set_current()
    config = core.LaunchConfig(grid=groups, block=kernel.threads)
    core.launch(
        core.Stream.from_handle(stream), config, _loaded(kernel.source, ordinal), *arguments
    )
