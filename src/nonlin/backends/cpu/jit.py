"""Chooses the instruction set, and turns IR text into machine code."""

from __future__ import annotations

import os
import threading
import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from nonlin.codegen.llvm.isa import ISAS, Isa

# Held while LLVM is in use, and across `fork`, so that no child inherits a half-done compilation.
_LOCK = threading.RLock()
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)


@cache
def host_isa() -> Isa:
    """The best instruction set of this processor that NONLIN_ISA allows."""
    names = [isa.name for isa in ISAS]
    cap = os.environ.get("NONLIN_ISA", "").lower() or names[0]
    if cap not in names:
        raise ValueError(f"NONLIN_ISA must be {' or '.join(dict.fromkeys(names))}, not {cap!r}")
    with _LOCK:
        machine = llvm.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
        present = llvm.get_host_cpu_features() if machine == "x86_64" else {}
    for isa in ISAS[names.index(cap) :]:
        if isa.architecture == machine and all(map(present.get, isa.features)):
            return isa
    raise RuntimeError(f"nonlin runs on x86-64 and AArch64, not on {machine}")


def target_machine(isa: Isa, triple: str | None = None, *, quick: bool = False) -> Any:
    """For this process, or for the system that `triple` names."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        cpu={"avx512": "x86-64-v4", "avx2": "x86-64-v3"}.get(isa.name, "generic"),
        features=",".join(f"+{feature}" for feature in sorted(isa.features)),
        opt=0 if quick else 2,
        jit=triple is None,
    )


def parse(source: str, machine: Any) -> Any:
    """The code is already vectors, so it only needs its variables moved to registers."""
    context = llvm.create_context()
    module = llvm.parse_assembly(source, context)
    # In a collected cycle, such as a traceback's, the context could otherwise be freed first.
    weakref.finalize(module, id, context).atexit = False
    module.triple = machine.triple
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


class Compiled:
    """Machine code, which lives as long as this object.

    `quick` compiles six times as fast, to code that suits a few instructions but no hot loop.
    """

    def __init__(self, source: str, isa: Isa, *, quick: bool = False) -> None:
        with _LOCK:
            machine = target_machine(isa, quick=quick)
            module = parse(source, machine)
            self._owned = [llvm.create_mcjit_compiler(module, machine)]
            self._owned[0].finalize_object()
        weakref.finalize(self, _dispose, self._owned).atexit = False

    def address(self, name: str) -> int:
        with _LOCK:
            return int(self._owned[0].get_global_value_address(name))


def _dispose(owned: list[Any]) -> None:
    with _LOCK:
        owned[0].close()
        owned.clear()
