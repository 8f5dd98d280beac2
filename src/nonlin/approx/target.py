"""What a target can do, and the float format that it computes in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    width: int = 32
    fma: bool = False  # Its "fma" rounds only once.
    table: int = 1  # How many entries exp's "lookup" may have, to be fetched from registers.
    widest_table: int = 1  # The most entries that any "lookup" can fetch from registers.
    scalef: bool = False  # It has "scalef", which is a·2^floor(b).
    floor: bool = True  # It has "floor".
    reassociates: bool = False  # It may turn (x + c) - c into x. Such a target has "round".
    rounds_to_half: bool = False  # The result keeps at most 11 bits, and no step cancels.
    may_flush: bool = False  # A subnormal result may be replaced by 0.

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
