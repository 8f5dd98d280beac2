"""The cache from a call's layouts to whatever was planned for them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class LaunchCache(Generic[T]):
    """A bounded mapping that evicts the entries which have gone unused for longest.

    Entries live in two generations. When the recent one is full it becomes the older one, and the
    entries that nobody has asked for since the previous turn are dropped. A hit in `recent` thus
    writes nothing, so native code may read it directly, and threads need no lock: the worst that a
    race can do is to plan one call twice.
    """

    __slots__ = ("_capacity", "_older", "recent")

    def __init__(self, capacity: int = 512) -> None:
        self._capacity = capacity
        self.recent: dict[Hashable, T] = {}
        self._older: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        """Return the entry for `key`, or None."""
        found = self.recent.get(key)
        if found is None and (found := self._older.get(key)) is not None:
            self.put(key, found)
        return found

    def put(self, key: Hashable, value: T) -> T:
        """Store `value`, and return it."""
        if len(self.recent) >= self._capacity and key not in self.recent:
            self._older = self.recent.copy()
            self.recent.clear()
        self.recent[key] = value
        return value
