"""What a target can do, and the float format that it computes in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    width: int = 32
    fma: bool = False  # "fma" rounds once
    table: int = 1  # how many entries a "lookup" fetches from registers
    widest_table: int = 1  # how many it fetches from a pair of registers, where that is possible
    scalef: bool = False  # has "scalef": a·2^floor(b)
    floor: bool = True  # has "floor"
    reassociates: bool = False  # may turn (x + c) - c into x; such a target has "round"
    rounds_to_half: bool = False  # the result keeps 11 bits at most, and nothing cancels on the way
    may_flush: bool = False  # 0 will do for a subnormal

    @property
    def precision(self) -> int:
        """The width of the floats that approximations must be good enough for."""
        return 16 if self.rounds_to_half else self.width

    @property
    def fraction_bits(self) -> int:
        return 23 if self.width == 32 else 52

    @property
    def bias(self) -> int:
        return 127 if self.width == 32 else 1023

    @property
    def sign_bit(self) -> int:
        return -(1 << (self.width - 1))
