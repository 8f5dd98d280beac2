"""Independent random streams from a network's one seed."""

import hashlib


def derived_seed(seed: int, *purpose: str | int) -> int:
    """64 bits that depend on names, so that adding a layer leaves the others' numbers alone."""
    digest = hashlib.blake2b(ascii((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
