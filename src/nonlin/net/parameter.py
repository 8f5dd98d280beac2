"""A trainable array, and the gradient that a backward pass gathers for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from nonlin.net import kernels
from nonlin.net.devices import Array, Device, HostArray

_FIXED = frozenset(["name", "device", "shape", "static", "decay"])


class Parameter:
    """A trainable array. Users read and set `value` and read `grad`, and the rest is for layers."""

    def __init__(
        self, name: str, device: Device, value: HostArray, *, static: bool, decay: bool
    ) -> None:
        self.name, self.device, self.static, self.decay = name, device, static, decay
        self.shape: tuple[int, ...] = value.shape
        self.value = value
        self.clear_state()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise AttributeError(
                f"a parameter's {name} is fixed when its network is built: change it in the config"
            )
        super().__setattr__(name, value)

    @property
    def value(self) -> HostArray:
        """The values. Writing to this array changes the network, and training never changes it.

        Training moves on to a copy. On a GPU the array is read-only, so assign a new one instead.
        """
        self._lent = True
        return self.device.to_host(self.array)  # type: ignore[no-any-return]

    @value.setter
    def value(self, value: Any) -> None:
        self.array, self._lent = self.on_device(value), False
        self.device.version = object()

    @property
    def grad(self) -> HostArray | None:
        """The last backward pass's gradient of the cost per sample, or None if it gave none."""
        if not self.has_gradient:
            return None
        return self.device.to_host(self.dense_gradient()) / self.samples  # type: ignore[no-any-return]

    def snapshot(self) -> HostArray:
        """Return a copy of the values on the host."""
        return np.array(self.device.to_host(self.array))

    def writable(self) -> Array:
        """Return `array` for an update, after replacing it by a copy if a user holds it."""
        if self._lent:
            self.value = self.device.to_host(self.array)
        return self.array

    def on_device(self, values: Any) -> Array:
        """Copy one number, or an array of this parameter's shape, to a new array on the device."""
        given = np.asarray(values, self.device.dtype)
        if given.shape not in (self.shape, ()):
            raise ValueError(f"{self.name} has shape {self.shape}, not {given.shape}")
        array = self.device.zeros(self.shape)
        self.device.upload(given, array)
        return array

    def clear_state(self) -> None:
        self._sum: Array = None
        self._term: Array = None
        self.start_gradient(1)

    def start_gradient(self, samples: int) -> None:
        """Forget the last gradient. The next one is a sum over that many `samples`."""
        self.samples = samples
        self._has_sum = self._has_term = False
        self._rows: list[tuple[HostArray, Array]] = []

    @property
    def has_gradient(self) -> bool:
        return self._has_sum or bool(self._rows)

    @property
    def only_rows(self) -> bool:
        """Whether the whole gradient came through `add_rows`."""
        return not self._has_sum

    def next_term(self) -> Array:
        """Return an array to overwrite with one use's gradient, summed over the batch."""
        if tracer := self.device.recorder.tracer:
            return tracer.next_term(self)
        if not self._has_sum:
            self._has_sum = True
            if self._sum is None:
                self._sum = self.device.zeros(self.shape)
            return self._sum
        self._add_term()
        self._has_term = True
        if self._term is None:
            self._term = self.device.zeros(self.shape)
        return self._term

    def add_rows(self, ids: HostArray, rows: Array) -> None:
        """Add `rows[i]` to the gradient of row `ids[i]`."""
        if tracer := self.device.recorder.tracer:
            tracer.add_rows(self, ids, rows)
        else:
            self._rows.append((ids, rows))

    def dense_gradient(self) -> Array:
        """Return the gradient, summed over the batch and over every use."""
        if self._rows:
            ids, rows = self._joined_rows()
            total = self.next_term() if self._has_sum else self.device.zeros(self.shape)
            self.device.scatter_add(rows, ids, total)
            if self.only_rows:
                return total
            self._rows = []
        if self._has_term:
            self._add_term()
        return self._sum

    def row_gradient(self) -> tuple[HostArray, Array]:
        """Return the distinct rows that were used, and the summed gradient of each."""
        ids, rows = self._joined_rows()
        used, places = np.unique(ids, return_inverse=True)
        totals = self.device.zeros((len(used), self.shape[1]))
        self.device.scatter_add(rows, places, totals)
        return used, totals

    def _add_term(self) -> None:
        if self._has_term:
            self.device.run(kernels.add, (self._sum, self._term), (self._sum,))
            self._has_term = False

    def _joined_rows(self) -> tuple[HostArray, Array]:
        if len(self._rows) == 1:
            return self._rows[0]
        ids = np.concatenate([ids for ids, _ in self._rows])
        joined, start = self.device.zeros((len(ids), self.shape[1])), 0
        for part, rows in self._rows:
            self.device.copy(rows, joined[start : start + len(part)])
            start += len(part)
        return ids, joined

    def __repr__(self) -> str:
        return f"<{'static ' if self.static else ''}parameter {self.name} {self.shape}>"
