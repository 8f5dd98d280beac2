"""`nonlin info`: describes the installation and the machine."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from contextlib import suppress

import llvmlite.binding as llvm

import nonlin
from nonlin.backends.cpu.jit import host_isa
from nonlin.cli.catalogue import print_fields

_REQUIRED = ("numpy", "llvmlite")
_OPTIONAL = ("torch", "jax", "dask", "scipy", "scikit-learn", "onnx", "wgpu", "cuda-core")


def info() -> None:
    """Show versions, the instruction set, the thread count and the devices."""
    isa = host_isa()
    features = f" ({', '.join(sorted(isa.features))})" if isa.features else ""
    print(f"nonlin {nonlin.__version__}")
    print_fields(
        {
            "python": [f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
            "built on": [", ".join(_versions(_REQUIRED))],
            "also installed": [", ".join(_versions(_OPTIONAL))],
            "processor": [llvm.get_host_cpu_name()],
            "instruction set": [f"{isa.name}, {isa.vector_bits} bits{features}"],
            "threads": [str(nonlin.get_num_threads())],
            "devices": [", ".join(nonlin.devices())],
        }
    )


def _versions(packages: Sequence[str]) -> Iterator[str]:
    """Yield the name and version of each package that is installed, without importing it."""
    from importlib import metadata

    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"
