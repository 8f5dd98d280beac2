"""Independent random streams from a network's one seed."""

import hashlib


def derived_seed(seed: int, *purpose: str | int) -> int:
    """Hash a seed and some names to 64 bits. A new layer then changes no other's numbers."""
    digest = hashlib.blake2b(ascii((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
