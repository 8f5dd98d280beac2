"""What CUDA and WGSL kernels do differently: their entry, their buffers and their threads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

from nonlin.codegen.element import Element
from nonlin.codegen.gpu.schedule import ENTRY, WARP, Kernel, Schedule
from nonlin.codegen.text.dialects import WGSL, Dialect, cuda
from nonlin.codegen.text.storage import (
    CUDA_PACKET,
    HALVES,
    CudaStorage,
    ShaderStorage,
    Storage,
    conversions,
)
from nonlin.codegen.text.writer import Writer
from nonlin.expr.program import Program

Combine = Callable[[str, str], str]  # writes one step of a reduction, and returns its name

# A CUDA kernel leaves registers for further groups on its multiprocessor, unless this is defined.
ALL_REGISTERS = "NONLIN_ALL_REGISTERS"

_CLUSTER_BARRIER = "__cluster_barrier_arrive(); __cluster_barrier_wait();"

_CUDA_QUOTIENT = """\
// Within 2 ULP, which a 16-bit result does not show. Exact division needs a branch.
__device__ inline float nonlin_quotient(float a, float b) {
#ifdef __CUDA_ARCH__
    float y;
    asm("div.full.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
    return y;
#else
    return a / b;
#endif
}
"""

_CUDA_PAIR = """\
__device__ inline unsigned int nonlin_to_{name}_pair(float low, float high) {{
#if __CUDA_ARCH__ >= 800
    unsigned int y;
    asm("cvt.rn.{type}x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low));
    return y;
#else
    return nonlin_to_{name}(low) | nonlin_to_{name}(high) << 16;
#endif
}}
"""
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16"}


class Language(ABC):
    """A kernel being written. Its body sees the unsigned `thread` and the index `group`."""

    barrier: str
    short_index = "index"  # the type of a 32-bit index
    keep_rolled: tuple[str, ...] = ()  # the lines that keep the next loop from being unrolled

    def __init__(self, schedule: Schedule, program: Program) -> None:
        self.schedule, self._results = schedule, schedule.accesses[len(program.arguments) :]
        dialect = self._dialect()
        halves = all(access.element.bits == 16 for access in self._results)
        target = replace(
            dialect.target,
            rounds_to_half=halves and program.well_conditioned,
            may_flush=program.may_flush,
        )
        self.writer = Writer(replace(dialect, target=target))
        self._words: dict[str, str] = {}
        used = [*(access.buffer for access in schedule.accesses), schedule.seed, schedule.table]
        self._buffers = sorted({i for i in used if i is not None and i >= 0})

    def word(self, name: str, type: str = "index") -> str:
        """Return the expression for a number that the launch gives."""
        self._words[name] = type
        return name

    def encode_words(self, storage: Storage, values: Sequence[str]) -> list[str]:
        """Round a packet's values to the format of `storage`, and pack them into words."""
        return storage.pack([storage.encode(value) for value in values])

    def combine_lanes(self, value: str, combine: Combine, identity: str) -> None:
        """Replace the variable `value`, in every lane of a row, by the reduction of them all.

        Pairs of lanes swap values through shared memory, at distances that double.
        """
        writer, lanes = self.writer, self.word("lanes", "u32")
        first = "1u" if self.schedule.contiguous else self.word("group_rows", "u32")
        distance = writer.var("u32", first)
        with writer.block(f"while ({distance} < {first} * {lanes})"):
            writer.line(f"exchange[thread] = {value};", self.barrier)
            other = writer.let("float", f"exchange[thread ^ {distance}]")
            writer.line(f"{value} = {combine(value, other)};", f"{distance} *= 2u;", self.barrier)

    def kernel(self) -> Kernel:
        """Finish the source."""
        writer = Writer(self.writer.dialect)
        writer.line(conversions(writer.dialect, [x.element for x in self.schedule.accesses]))
        self._frame(writer, str(self.writer).splitlines())
        return Kernel(str(writer), self.schedule.width, tuple(self._words.items()))

    @abstractmethod
    def any_in_group(self, condition: str) -> str:
        """Return whether `condition` holds in any thread. After this, `exchange` may be reused."""

    @abstractmethod
    def storage(self, buffer: int, element: Element) -> Storage: ...

    @abstractmethod
    def _dialect(self) -> Dialect: ...

    @abstractmethod
    def _frame(self, writer: Writer, body: Sequence[str]) -> None:
        """Write the declarations and the entry point around `body`."""


class Cuda(Language):
    """A contiguous row has a power of two of lanes up to a warp, or else whole warps."""

    barrier = "__syncthreads();"
    short_index = "signed int"
    keep_rolled = ("#pragma unroll 1",)

    def __init__(self, schedule: Schedule, program: Program) -> None:
        super().__init__(schedule, program)
        self._exchanged = 0  # the entries of `exchange` that are in use
        if (dialect := self.writer.dialect).target.rounds_to_half:
            forms = {**dialect.forms, "div": "nonlin_quotient({0}, {1})"}
            self.writer = Writer(replace(dialect, forms=forms))

    def storage(self, buffer: int, element: Element) -> Storage:
        return CudaStorage(self.writer, f"buffer{buffer}", element)

    def encode_words(self, storage: Storage, values: Sequence[str]) -> list[str]:
        if storage.element not in HALVES:
            return super().encode_words(storage, values)
        pairs = zip(values[::2], values[1::2], strict=True)
        return [f"nonlin_to_{HALVES[storage.element]}_pair({low}, {high})" for low, high in pairs]

    def combine_lanes(self, value: str, combine: Combine, identity: str) -> None:
        """A contiguous row is reduced within each warp, and then every warp reads the others.

        Each reduction has entries of its own in shared memory, so it needs only one barrier.
        """
        if not self.schedule.contiguous:
            self._exchanged = self.schedule.threads
            super().combine_lanes(value, combine, identity)
            return
        writer, lanes, cluster = self.writer, self.word("lanes", "u32"), self.schedule.cluster
        own, self._exchanged = self._exchanged, self._exchanged + WARP
        self._combine_warp(value, combine, lanes)
        with writer.block(f"if ({lanes} > {WARP})" if cluster == 1 else ""):
            writer.line(f"if (thread % {WARP} == 0) exchange[{own} + thread / {WARP}] = {value};")
            writer.line(_CLUSTER_BARRIER if cluster > 1 else self.barrier, f"{value} = {identity};")
            with writer.block(f"if (thread % {WARP} < {lanes} / {WARP})"):
                entry = f"exchange + thread / {lanes} * ({lanes} / {WARP}) + thread % {WARP}"
                for rank in range(cluster):
                    remote = f"__cluster_map_shared_rank({entry}, {rank})" if cluster > 1 else entry
                    other = writer.let(
                        "float", f"(({writer.dialect.types['float']} *)({remote}))[{own}]"
                    )
                    writer.line(f"{value} = {combine(value, other)};")
            self._combine_warp(value, combine, WARP)

    def any_in_group(self, condition: str) -> str:
        if self.schedule.cluster == 1:
            return f"__syncthreads_or({condition})"
        self.writer.line(_CLUSTER_BARRIER)
        return condition  # the whole cluster has one row

    def _combine_warp(self, value: str, combine: Combine, lanes: object) -> None:
        writer = self.writer
        for distance in (1, 2, 4, 8, 16):
            other = writer.let("float", f"__shfl_xor_sync(0xffffffffu, {value}, {distance})")
            writer.line(f"if ({distance} < {lanes}) {value} = {combine(value, other)};")

    def _dialect(self) -> Dialect:
        return cuda(self.schedule.width)

    def _frame(self, writer: Writer, body: Sequence[str]) -> None:
        types, schedule = writer.dialect.types, self.schedule
        arguments = [f"void *buffer{i}" for i in self._buffers]
        arguments += [f"{types[type]} {name}" for name, type in self._words.items()]
        for element, name in HALVES.items():
            if any(access.element == element for access in self._results):
                writer.line(_CUDA_PAIR.format(name=name, type=_PTX_TYPES[name]))
        if writer.dialect.target.rounds_to_half:
            writer.line(_CUDA_QUOTIENT)
        writer.line(CUDA_PACKET, f"#ifdef {ALL_REGISTERS}", f"#define BOUNDS {schedule.threads}, 1")
        writer.line("#else", f"#define BOUNDS {schedule.threads}{', 2' * schedule.contiguous}")
        cluster = f" __cluster_dims__({schedule.cluster})" * (schedule.cluster > 1)
        writer.line("#endif", f'extern "C" __global__ void __launch_bounds__(BOUNDS){cluster}')
        with writer.block(f"{ENTRY}({', '.join(arguments)})"):
            if self._exchanged:
                writer.line(f"__shared__ {types['float']} exchange[{self._exchanged}];")
            writer.line("const unsigned int thread = threadIdx.x;")
            writer.line("const long long group = blockIdx.x;", *body)
            if schedule.cluster > 1:  # the other groups may still be reading `exchange`
                writer.line("__cluster_barrier_arrive_relaxed();", "__cluster_barrier_wait();")


class Wgsl(Language):
    """Binding 0 holds the words, and the buffers follow.

    Every buffer is writable, because one of them may hold both an argument and a result.
    """

    barrier = "workgroupBarrier();"

    def word(self, name: str, type: str = "index") -> str:
        return f"words.{super().word(name, type)}"

    def storage(self, buffer: int, element: Element) -> Storage:
        return ShaderStorage(self.writer, f"buffer{buffer}", element, buffer in self._atomic)

    def any_in_group(self, condition: str) -> str:
        self.writer.line("if (thread == 0u) { atomicStore(&vote, 0u); }", self.barrier)
        self.writer.line(f"if ({condition}) {{ atomicStore(&vote, 1u); }}", self.barrier)
        self.writer.line("if (thread == 0u) { exchange[0] = f32(atomicLoad(&vote)); }")
        return self.writer.let("bool", "workgroupUniformLoad(&exchange[0]) != 0.0")

    @property
    def _atomic(self) -> set[int]:
        """The buffers in which two threads may write the halves of one word."""
        return {access.buffer for access in self._results if access.element.bits < 32}

    def _dialect(self) -> Dialect:
        return WGSL

    def _frame(self, writer: Writer, body: Sequence[str]) -> None:
        threads = self.schedule.threads
        with writer.block("struct Words"):
            writer.line(*(f"{name}: {WGSL.types[type]}," for name, type in self._words.items()))
        writer.line("@group(0) @binding(0) var<uniform> words: Words;")
        for i in self._buffers:
            array = f"buffer{i}: array<{'atomic<u32>' if i in self._atomic else 'u32'}>"
            writer.line(f"@group(0) @binding({i + 1}) var<storage, read_write> {array};")
        writer.line(f"var<workgroup> exchange: array<f32, {threads}>;")
        writer.line("var<workgroup> vote: atomic<u32>;")
        writer.line(f"@compute @workgroup_size({threads})")
        with writer.block(
            f"fn {ENTRY}(@builtin(local_invocation_index) thread: u32, "
            "@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>)"
        ):
            writer.line("let group = i32(id.y * grid.x + id.x);", *body)
