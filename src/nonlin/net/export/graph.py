"""An ONNX graph under construction."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from importlib.metadata import version
from typing import Any, NewType

import numpy as np
from onnx import helper, numpy_helper

from nonlin.net.errors import ConfigError

Value = NewType("Value", str)

OPSETS = {"": 20, "ai.onnx.ml": 4}
MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


class Graph:
    """Any operator is a method: `graph.Add(a, 1.0)` adds a node and returns its result's name.

    A Python float becomes a constant of the model's dtype, and a Python int one of int64.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.scope = ""  # the layer that new nodes are named after
        self.metadata: dict[str, str] = {}
        self._graph = helper.make_graph([], "nonlin", [], [])
        self._names: set[str] = set()
        self._literals: dict[str, Value] = {}
        self._bytes = 0
        self._outputs: dict[str, tuple[Value, Any]] = {}
        self._failures: list[Value] = []  # how many values each check has found wrong

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.node, operator)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.nodes(operator, 1, *inputs, **attributes)[0]

    def nodes(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add an operator with `count` results."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [self._fresh(operator) for _ in range(count)]
        attributes.setdefault("name", results[0])
        self._graph.node.append(helper.make_node(operator, names, results, **attributes))
        return results

    def constant(self, value: Any, name: str = "constant") -> Value:
        if isinstance(value, np.ndarray):
            return self._initializer(value, name)
        if (key := repr(value)) not in self._literals:
            array = np.array(value)
            with np.errstate(over="ignore"):
                array = array.astype(self.dtype) if isinstance(value, float) else array
            self._literals[key] = self._initializer(array, name)
        return self._literals[key]

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Value:
        self._graph.input.append(self._declared(name, dtype, shape))
        return Value(name)

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int | str]) -> None:
        self._graph.output.append(self._declared(name, dtype, shape))
        self._outputs[name] = value, dtype

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.Cast(value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def filled(self, shape: Value, value: Any) -> Value:
        return self.Expand(value, shape)

    def length(self, value: Value) -> Value:
        """Return the number of rows, as a tensor of shape (1,)."""
        return self.Shape(value, end=1)

    def looked_up(self, keys: Value, table: Mapping[Any, int], default: int) -> Value:
        """Return each key's value in `table`. The keys are all strings or all integers."""
        kind = "keys_strings" if isinstance(next(iter(table)), str) else "keys_int64s"
        entries = {kind: list(table), "values_int64s": list(table.values())}
        return self.LabelEncoder(keys, default_int64=default, domain="ai.onnx.ml", **entries)

    def unless(self, wrong: Value, integers: Value, complaint: str) -> Value:
        """Return `integers`, or fail the run if any is `wrong`, in a node named `complaint`.

        ONNX has no assertion, so the failure is an index out of range. Some runtimes, such as
        OpenVINO, let that pass, and for those `model` makes every result NaN.
        """
        self._failures.append(count := self.ReduceSum(self.cast(wrong, np.int64), keepdims=0))
        return self.Add(integers, self.Gather([0], count, name=self._fresh(complaint)))

    def model(self) -> Any:
        """Finish the graph, and return it as a `ModelProto`."""
        failed = self.Greater(reduce(self.Add, self._failures), 0) if self._failures else None
        for name, (value, dtype) in self._outputs.items():
            result = (
                self.Where(failed, math.nan, value) if failed and dtype == self.dtype else value
            )
            self._graph.node.append(helper.make_node("Identity", [result], [name]))
        domains = {"", *(node.domain for node in self._graph.node)}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        model = helper.make_model_gen_version(
            self._graph,
            opset_imports=opsets,
            producer_name="nonlin",
            producer_version=version("nonlin"),
        )
        helper.set_model_props(model, self.metadata)
        return model

    def _initializer(self, array: np.ndarray[Any, Any], name: str) -> Value:
        self._bytes += array.nbytes
        if self._bytes > MAX_BYTES:
            raise ConfigError("with it the model outgrows the 2 GiB that an ONNX file can hold")
        self._graph.initializer.append(numpy_helper.from_array(array, fresh := self._fresh(name)))
        return fresh

    def _fresh(self, what: str) -> Value:
        self._names.add(name := f"{self.scope}/{what} #{len(self._names)}")
        return Value(name)

    def _declared(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Any:
        if name in self._names:
            raise ConfigError(f"two of the model's inputs and outputs would be called {name!r}")
        self._names.add(name)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)
