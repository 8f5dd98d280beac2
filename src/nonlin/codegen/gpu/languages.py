"""What CUDA and WGSL kernels do differently: their entry, their buffers and their threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from nonlin.codegen.element import Element
from nonlin.codegen.gpu.schedule import ENTRY, Kernel, Schedule
from nonlin.codegen.text.dialects import WGSL, Dialect, cuda
from nonlin.codegen.text.storage import (
    CUDA_PACKET,
    CudaStorage,
    ShaderStorage,
    Storage,
    conversions,
)
from nonlin.codegen.text.writer import Writer


class Language(ABC):
    """A kernel being written. Its body sees `thread`, `group` and the group's array `exchange`."""

    barrier: str
    warp = 1  # threads that can swap values without a barrier

    def __init__(self, schedule: Schedule, arguments: int) -> None:
        self.writer, self.schedule = Writer(self._dialect(schedule.width)), schedule
        self._results = schedule.accesses[arguments:]
        self._words: dict[str, str] = {}
        used = [*(access.buffer for access in schedule.accesses), schedule.seed, schedule.table]
        self._buffers = sorted({i for i in used if i is not None and i >= 0})

    def word(self, name: str, type: str = "index") -> str:
        """A number that the launch gives."""
        self._words[name] = type
        return name

    def shuffle(self, value: str, distance: int) -> str:
        return self.writer.let("float", f"__shfl_xor_sync(0xffffffffu, {value}, {distance})")

    @abstractmethod
    def _dialect(self, width: int) -> Dialect: ...

    @abstractmethod
    def storage(self, buffer: int, element: Element) -> Storage: ...

    @abstractmethod
    def _frame(self, writer: Writer, body: Sequence[str]) -> None: ...

    def kernel(self) -> Kernel:
        writer = Writer(self.writer.dialect)
        writer.line(conversions(writer.dialect, [x.element for x in self.schedule.accesses]))
        self._frame(writer, str(self.writer).splitlines())
        words = tuple(self._words.items())
        return Kernel(str(writer), self.schedule.width, self.schedule.threads, words)


class Cuda(Language):
    barrier = "__syncthreads();"
    warp = 32

    def _dialect(self, width: int) -> Dialect:
        return cuda(width)

    def storage(self, buffer: int, element: Element) -> Storage:
        return CudaStorage(self.writer, f"buffer{buffer}", element)

    def _frame(self, writer: Writer, body: Sequence[str]) -> None:
        types, threads = writer.dialect.types, self.schedule.threads
        arguments = [f"void *buffer{i}" for i in self._buffers]
        arguments += [f"{types[type]} {name}" for name, type in self._words.items()]
        writer.line(CUDA_PACKET, f'extern "C" __global__ void __launch_bounds__({threads})')
        with writer.block(f"{ENTRY}({', '.join(arguments)})"):
            if self.schedule.lanes > 1:
                writer.line(f"__shared__ {types['float']} exchange[{threads}];")
            writer.line("const int thread = threadIdx.x;", "const long long group = blockIdx.x;")
            writer.line(*body)


class Wgsl(Language):
    """Binding 0 holds the words, and the buffers follow. All are writable: two may be one."""

    barrier = "workgroupBarrier();"

    def _dialect(self, width: int) -> Dialect:
        return WGSL

    @property
    def _atomic(self) -> set[int]:
        return {access.buffer for access in self._results if access.element.bits < 32}

    def word(self, name: str, type: str = "index") -> str:
        return f"words.{super().word(name, type)}"

    def storage(self, buffer: int, element: Element) -> Storage:
        return ShaderStorage(self.writer, f"buffer{buffer}", element, buffer in self._atomic)

    def _frame(self, writer: Writer, body: Sequence[str]) -> None:
        threads = self.schedule.threads
        with writer.block("struct Words"):
            writer.line(*(f"{name}: {WGSL.types[type]}," for name, type in self._words.items()))
        writer.line("@group(0) @binding(0) var<uniform> words: Words;")
        for i in self._buffers:
            array = f"buffer{i}: array<{'atomic<u32>' if i in self._atomic else 'u32'}>"
            writer.line(f"@group(0) @binding({i + 1}) var<storage, read_write> {array};")
        writer.line(f"var<workgroup> exchange: array<f32, {threads}>;")
        writer.line(f"@compute @workgroup_size({threads})")
        with writer.block(
            f"fn {ENTRY}(@builtin(local_invocation_index) local: u32, "
            "@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>)"
        ):
            writer.line("let thread = i32(local);", "let group = i32(id.y * grid.x + id.x);", *body)
