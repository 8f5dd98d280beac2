"""Makes this process compile its kernels for AArch64, and run every launch under qemu-user.

A launch sends the job, its plan and the operands' bytes to a static program with no C library, so
a kernel that needs an outside symbol does not link.
"""

import math
import struct
import subprocess

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nonlin.backends.cpu import jit, plan, served
from nonlin.backends.cpu.runtime.abi import SHARED_BYTES, PlanField
from nonlin.backends.cpu.runtime.loader import runtime
from nonlin.backends.cpu.runtime.tasks import Job, write_run_task
from nonlin.codegen.llvm.builder import Module
from nonlin.codegen.llvm.isa import ISAS

ASSEMBLER, LINKER, EMULATOR = TOOLS = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
ISA = next(isa for isa in ISAS if isa.architecture == "aarch64")

_BASE = 0x10000000  # where the program maps the file on its standard input, whose start is the job
_DRIVER = f"""
    .global _start
_start:
    mov x0, #0; mov x1, #0; mov x2, #2; mov x8, #62; svc #0    // lseek to the end, for the size
    mov x1, x0; mov x0, #{_BASE}; mov x2, #3; mov x3, #0x11; mov x4, #0; mov x5, #0
    mov x8, #222; svc #0                                       // mmap, shared and fixed
    mov x19, x0; mov x20, #0
    ldr x0, [x19, #{8 * Job.PLAN}]; ldr x1, =tile; str x1, [x0, #{8 * PlanField.KERNEL}]
1:  ldr x0, [x19, #{8 * Job.TASKS}]; cmp x20, x0; b.ge 2f
    mov x0, x19; mov x1, x20; bl run_task
    add x20, x20, #1; b 1b
2:  mov x0, #0; mov x8, #93; svc #0                            // exit
"""


def object_code(source):
    machine = jit.target_machine(ISA, "aarch64-unknown-linux-gnu")
    return machine.emit_object(jit.parse(source, machine))


class _Emulator:
    launches = 0

    def __init__(self, folder):
        self.folder, self._programs = folder, 0
        module = Module()
        write_run_task(module)
        (self.folder / "task.o").write_bytes(object_code(str(module)))
        self._run(ASSEMBLER, "-o", "driver.o", input=_DRIVER.encode())

    def _run(self, *command, **options):
        subprocess.run(command, cwd=self.folder, check=True, **options)

    def compile(self, source, isa):
        """Stands in for `Compiled`. A kernel's address is the number of its program."""
        assert isa is ISA
        self._programs = number = self._programs + 1
        (self.folder / "tile.o").write_bytes(object_code(source))
        self._run(LINKER, "driver.o", "task.o", "tile.o", "-o", str(number))
        return type("Linked", (), {"address": lambda _, name: number})()

    def launch(self, packed, omp_parallel, *operands):
        header = np.frombuffer(packed, np.int64).tolist()
        if (passes := header[PlanField.PASSES]) == 1:
            self._pass(header, operands)
            return
        blanks = [0] * (header[PlanField.OPERANDS] - len(operands) - 2)
        shared = np.zeros(SHARED_BYTES, np.uint8)
        for number in range(passes):
            self._pass(header, [*operands, *blanks, number, shared])

    def _pass(self, header, operands):
        packed = np.array(header, np.int64).tobytes()
        words = [0] * header[PlanField.OPERANDS]
        image, places = bytearray(8 * (Job.SIZE + len(words))) + packed, []
        for i, operand in enumerate(operands):
            if not isinstance(operand, np.ndarray):
                words[i] = _word(operand)
                continue
            memory, first = _span(operand)
            image += bytes(-len(image) % 64)
            places.append((memory, len(image)))
            words[i] = _BASE + len(image) + first
            image += memory.tobytes()
        struct.pack_into(f"{Job.SIZE + len(words)}Q", image, 0, *_job(header), *words)
        before, after = np.frombuffer(image, np.uint8), self._execute(header, image)
        for memory, start in places:
            own = slice(start, start + len(memory))
            if (changed := before[own] != after[own]).any():
                memory[changed] = after[own][changed]

    def _execute(self, header, image):
        _Emulator.launches += 1
        with (self.folder / "image").open("w+b", buffering=0) as file:
            file.write(image)
            self._run(EMULATOR, str(header[PlanField.KERNEL]), stdin=file)
        return np.fromfile(self.folder / "image", np.uint8)


def _word(number):
    return int(np.float64(number).view(np.uint64)) if type(number) is float else number % 2**64


def _job(header):
    axes, job = header[PlanField.AXES], [0] * Job.SIZE
    extents, tile = np.reshape(header[PlanField.HEADER :][: 2 * axes], (2, axes)).tolist()
    job[Job.WORDS] = _BASE + 8 * Job.SIZE
    job[Job.PLAN] = job[Job.WORDS] + 8 * header[PlanField.OPERANDS]
    job[Job.COLUMNS] = extents[0]
    job[Job.TILES] = math.prod(-(-n // size) for n, size in zip(extents, tile, strict=True))
    job[Job.TASKS] = min(job[Job.TILES], header[PlanField.MAX_TASKS])
    return job


def _span(array):
    """The bytes from an array's lowest to its highest, and where its first element lies in them."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    interface = {"data": (low, False), "shape": (high - low,), "typestr": "|u1", "version": 3}
    memory = np.asarray(type("Span", (), {"__array_interface__": interface})())
    return memory, array.ctypes.data - low


def install(folder):
    """For a process of its own with NONLIN_ISA=baseline, whose vectors are as wide as NEON's."""
    emulator = _Emulator(folder)
    diverted = runtime()._replace(launch=emulator.launch)
    plan.runtime, served._divert = lambda: diverted, lambda *_: None
    plan.host_isa, plan.Compiled = lambda: ISA, emulator.compile


def emulated(function, /, *args, **kwargs):
    before = _Emulator.launches
    result = function(*args, **kwargs)
    assert _Emulator.launches > before, "nothing ran under qemu"
    return result
