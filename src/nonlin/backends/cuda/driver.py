"""Every call into NVRTC and the CUDA driver, through cuda-core."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from nonlin.codegen.gpu.languages import ALL_REGISTERS
from nonlin.codegen.gpu.schedule import ENTRY


@cache
def _core() -> Any:
    try:
        return import_module("cuda.core")
    except ImportError as error:
        raise ImportError(
            f"nonlin's CUDA kernels need cuda-core, which failed to import: {error}. In the source "
            "folder, pip install '.[cuda12]' or '.[cuda13]', to match your PyTorch or CuPy"
        ) from error


def device_count() -> int:
    """Return the number of cards, which is 0 without a driver or without cuda-bindings."""
    try:
        _call("cuInit", 0)
        return int(_call("cuDeviceGetCount"))
    except (ImportError, RuntimeError):
        return 0


@cache
def architecture(ordinal: int) -> int:
    """Return a card's compute capability, such as 90 for 9.0."""
    return int(_core().Device(ordinal).arch)


def compiled(source: str, architecture: int, **options: Any) -> Any:
    """Return the cubin of `source`, which needs no card. The options are `Program.compile`'s.

    The compiler may not fuse products into sums, because each approximation chooses its own FMAs.
    A kernel that would spill within its share of the registers is compiled again with all of them.
    """
    core = _core()

    def build(**settings: Any) -> Any:
        chosen = core.ProgramOptions(arch=f"sm_{architecture}", std="c++17", fma=False, **settings)
        return core.Program(source, "c++", chosen).compile("cubin", **options)

    try:
        return build(ptxas_options=["--warn-on-spills", "--warning-as-error"])
    except Exception:  # whose class is private before cuda-core 1.3; any other fault comes again
        return build(define_macro=ALL_REGISTERS)


def launch(
    ordinal: int, stream: int, source: str, groups: int, threads: int, arguments: Sequence[Any]
) -> None:
    """Start a kernel. An `int` among its arguments is passed in 64 bits.

    `ordinal` must be the array library's current device. A new thread, such as autograd's, may have
    a current device and yet no current context, so the context is set each time.
    """
    core = _core()
    core.Device(ordinal).set_current()
    core.launch(_stream(stream), _grid(groups, threads), _loaded(source, ordinal), *arguments)


@lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return _core().Stream.from_handle(handle)


@lru_cache(maxsize=4096)
def _grid(groups: int, threads: int) -> Any:
    return _core().LaunchConfig(grid=groups, block=threads)


@cache  # never unloaded, since a captured graph holds only the address of its code
def _loaded(source: str, ordinal: int) -> Any:
    try:
        code = compiled(source, architecture(ordinal), cache=_disk_cache())
    except OSError:  # the cache's folder is read-only or full
        code = compiled(source, architecture(ordinal))
    with _outside_capture():
        kernel = code.get_kernel(ENTRY)
        _call("cuKernelGetFunction", kernel.handle)  # or the driver would load it at the launch
    return kernel


@cache
def _disk_cache() -> Any:
    return _core().utils.FileStreamProgramCache()


@contextmanager
def _outside_capture() -> Iterator[None]:
    """Let this thread make the calls that would otherwise invalidate a graph being captured."""
    modes = import_module("cuda.bindings.driver").CUstreamCaptureMode
    mode = _call("cuThreadExchangeStreamCaptureMode", modes.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", mode)


def _call(name: str, *arguments: Any) -> Any:
    """Call a function of the driver through cuda-bindings, and return its result, if it has one."""
    status, *results = getattr(import_module("cuda.bindings.driver"), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if results else None
