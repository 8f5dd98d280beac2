"""Creates each parameter when a layer first names it, and gives it its initial value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from nonlin.net.config import ParameterOptions, validated
from nonlin.net.devices import Device, Devices, HostArray
from nonlin.net.errors import ConfigError, choices
from nonlin.net.parameter import Parameter
from nonlin.net.seeds import derived_seed

MAX_ELEMENTS = 2**32  # in all of a network's parameters

Shape: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = Callable[[np.random.Generator, Shape, Any], HostArray]


def zeros(_: np.random.Generator, shape: Shape, dtype: Any) -> HostArray:
    return np.zeros(shape, dtype)


def constant(values: HostArray) -> Initializer:
    return lambda _, shape, dtype: np.full(shape, values, dtype)


def normal(std: float, mean: float = 0) -> Initializer:
    return lambda random, shape, dtype: _scaled(random.standard_normal, shape, dtype, std, mean)


def uniform(limit: float) -> Initializer:
    return lambda random, shape, dtype: _scaled(random.random, shape, dtype, 2 * limit, -limit)


def _scaled(draw: Any, shape: Shape, dtype: Any, factor: float, shift: float) -> HostArray:
    """The draws are always float32, so that one seed gives one network in either dtype."""
    values: HostArray = draw(shape, np.float32).astype(dtype, copy=False)
    values *= factor
    values += shift
    return values


class ParameterStore:
    """A network's parameters by name. They start from `saved` values, or else from the seed."""

    def __init__(
        self,
        tables: Iterable[Mapping[str, Any]],
        devices: Devices,
        seed: int,
        saved: Mapping[str, HostArray] | None,
    ) -> None:
        self._devices = devices
        self.parameters: dict[str, Parameter] = {}
        self.seed, self._saved, self._elements = seed, saved, 0
        self._options: dict[str, ParameterOptions] = {}
        for table in tables:
            options = validated(ParameterOptions, table, f"parameter {table.get('name', '?')!r}")
            if self._options.setdefault(options.name, options) is not options:
                raise ConfigError(f"parameter {options.name!r} is described twice")

    def get(self, name: str, shape: Shape, device: Device, initializer: Initializer) -> Parameter:
        """Return the parameter called `name`, and create it if no layer has named it yet."""
        options = self._options.get(name) or ParameterOptions(name=name)
        if name not in self.parameters:
            _check_device(name, self._devices[options.device or device.name], device)
            if math.prod(shape) > device.max_elements:
                raise ConfigError(
                    f"parameter {name!r} has shape {shape}, and an array on {device.name!r} holds "
                    f"{device.max_elements:,} numbers: put this layer on 'cpu'"
                )
            value = self._initial(options, shape, device.dtype, initializer)
            self.parameters[name] = Parameter(
                name, device, value, static=options.static, decay=options.decay
            )
        parameter = self.parameters[name]
        _check_device(name, parameter.device, device)
        if parameter.shape != shape:
            raise ConfigError(f"parameter {name!r} has shape {parameter.shape}, not {shape}")
        return parameter

    def check_all_used(self) -> None:
        for name in self._options.keys() - self.parameters.keys():
            raise ConfigError(
                f"no layer has a parameter {name!r}; {choices(name, self.parameters)}"
            )

    def _initial(
        self, options: ParameterOptions, shape: Shape, dtype: Any, initializer: Initializer
    ) -> HostArray:
        if self._saved is not None:
            if getattr(self._saved.get(options.name), "shape", None) != shape:
                raise ConfigError(f"no value of shape {shape} is saved for {options.name!r}")
            return self._saved[options.name]
        self._elements += math.prod(shape)
        if self._elements > MAX_ELEMENTS:
            raise ConfigError(
                f"parameter {options.name!r} of shape {shape} takes the network past "
                f"{MAX_ELEMENTS:,} numbers"
            )
        drawn = options.initial_std is not None or options.initial_mean is not None
        if options.value is not None:
            if drawn:
                raise ConfigError(f"parameter {options.name!r} has both a value and a distribution")
            return _given(options, shape, dtype)
        if drawn:
            initializer = normal(options.initial_std or 0, options.initial_mean or 0)
        random = np.random.default_rng(derived_seed(self.seed, "parameter", options.name))
        return initializer(random, shape, dtype)


def _check_device(name: str, home: Device, device: Device) -> None:
    if home is not device:
        raise ConfigError(
            f"parameter {name!r} is on {home.name!r}, and its layer on {device.name!r}"
        )


def _given(options: ParameterOptions, shape: Shape, dtype: Any) -> HostArray:
    try:
        with np.errstate(over="ignore"):
            value = np.asarray(options.value).astype(dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError, OverflowError):
        value = np.array(np.nan)
    if not np.isfinite(value).all():
        raise ConfigError(f"the value of parameter {options.name!r} must be finite numbers")
    if value.shape not in (shape, ()):
        raise ConfigError(f"parameter {options.name!r} has shape {shape}, not {value.shape}")
    return np.broadcast_to(value, shape)
