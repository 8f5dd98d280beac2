"""Chooses the instruction set, and turns LLVM IR into machine code."""

from __future__ import annotations

import os
import threading
import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from nonlin import system
from nonlin.codegen.llvm.isa import ISAS, Isa

# Held while LLVM is in use, and across `fork`, so that no child inherits a half-done compilation.
# Freeing one of llvmlite's objects uses LLVM too, so none may outlive the block that holds it.
_LOCK = threading.RLock()
system.at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@cache
def host_isa() -> Isa:
    """Return the best instruction set of this processor that NONLIN_ISA allows."""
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


def object_code(source: str, isa: Isa, triple: str | None = None, *, quick: bool = False) -> bytes:
    """Compile IR to an object file, for this process or for the system that `triple` names.

    `quick` compiles six times as fast, to code that suits a few instructions but no hot loop.
    """
    with _LOCK:
        machine = _shared_machine(isa, triple, quick)
        return bytes(machine.emit_object(_optimised(source, machine)))


def assembly(source: str, isa: Isa, triple: str | None = None) -> str:
    """Compile IR to assembly text, for reading."""
    with _LOCK:
        machine = _shared_machine(isa, triple, False)
        return str(machine.emit_assembly(_optimised(source, machine)))


class Compiled:
    """Machine code in this process, which is freed with this object."""

    def __init__(self, source: str, isa: Isa, *, quick: bool = False) -> None:
        with _LOCK:
            _check_executable_memory()
            self._engine = [_load(object_code(source, isa, quick=quick), isa)]
        weakref.finalize(self, _dispose, self._engine).atexit = False

    def address(self, name: str) -> int:
        """Return the address of the function called `name`."""
        with _LOCK:
            return int(self._engine[0].get_global_value_address(name))


def _load(code: bytes, isa: Isa) -> Any:
    """Link object code into this process, and return the engine that owns it.

    An engine owns its target machine, which grows to about 1 MiB once it has compiled a function.
    So the engine gets an unused one, and only links what the shared one made.
    """
    engine = llvm.create_mcjit_compiler(_parse(""), _new_machine(isa, None, True))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _dispose(engine: list[Any]) -> None:
    with _LOCK:
        engine.pop().close()


def _check_executable_memory() -> None:
    """LLVM ignores a refusal to make its code executable, and the first call would crash."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise PermissionError(
            "nonlin compiles its kernels at run time, but this process is denied executable "
            "memory. The usual causes are systemd's MemoryDenyWriteExecute, SELinux, and macOS's "
            "hardened runtime"
        ) from error


def _new_machine(isa: Isa, triple: str | None, quick: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        cpu={"avx512": "x86-64-v4", "avx2": "x86-64-v3"}.get(isa.name, "generic"),
        features=",".join(f"+{feature}" for feature in sorted(isa.features)),
        opt=0 if quick else 2,
        jit=triple is None,
    )


_shared_machine = cache(_new_machine)


def _parse(source: str) -> Any:
    """Parse into a context of its own, since a context never frees its types and constants."""
    context = llvm.create_context()
    module = llvm.parse_assembly(source, context)
    # In a collected cycle, such as a traceback's, the context could otherwise be freed first.
    weakref.finalize(module, id, context).atexit = False
    return module


def _optimised(source: str, machine: Any) -> Any:
    """Our IR is vectorised already, so it only needs its variables moved to registers."""
    module = _parse(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
