"""The instruction sets that vector code is written for."""

from dataclasses import dataclass

from nonlin.approx.target import Target


@dataclass(frozen=True)
class Isa:
    """An instruction set. `name` is how NONLIN_ISA spells it."""

    name: str
    architecture: str  # "x86_64" or "aarch64"
    features: frozenset[str]  # in LLVM's spelling
    vector_bits: int

    def lanes(self, width: int) -> int:
        return self.vector_bits // width

    @property
    def is_plain_x86(self) -> bool:
        """Whether this is SSE2, where FMA, rounding and float16 would be library calls."""
        return self.architecture == "x86_64" and "avx2" not in self.features

    def target(self, width: int) -> Target:
        """Describe to the approximations what floats of `width` bits can do here."""
        avx512 = "avx512f" in self.features
        table = 16 if avx512 else 8 if "avx2" in self.features and width == 32 else 1
        return Target(
            width,
            fma=not self.is_plain_x86,
            table=table,
            widest_table=1024 // width if avx512 else table,
            scalef=avx512,
            floor=not self.is_plain_x86,
        )


_AVX2 = frozenset({"avx2", "fma", "f16c", "bmi", "bmi2"})
_AVX512 = _AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq"}

# Best first.
ISAS = (
    Isa("avx512", "x86_64", _AVX512 | {"avx512bf16"}, 512),
    Isa("avx512", "x86_64", _AVX512, 512),
    Isa("avx2", "x86_64", _AVX2, 256),
    Isa("baseline", "x86_64", frozenset(), 128),
    Isa("baseline", "aarch64", frozenset(), 128),
)
