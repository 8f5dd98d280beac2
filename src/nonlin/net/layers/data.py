"""The layer that a batch enters through."""

from __future__ import annotations

from typing import Literal

from nonlin.net.config import Flag, Names, NodeOptions
from nonlin.net.data.cells import spelled
from nonlin.net.errors import ConfigError
from nonlin.net.layers.node import Node
from nonlin.net.layers.registry import register_layer
from nonlin.net.signals import Frame, Signal


class DataOptions(NodeOptions):
    ids: Flag = False
    columns: Names | None = None
    encoding: Literal["labels", "categories", "words", "groups"] | None = None
    vocabulary: Names | None = None
    standardize: Flag = False
    fill: float | Literal["mean", "median"] | None = None


@register_layer("data")
class Data(Node):
    """Ids without a size have no upper bound, and a size of 0."""

    Options, arity, repeatable = DataOptions, (0, 0), True
    options: DataOptions

    def build(self) -> int:
        options = self.options
        self.holds_ids = options.ids or options.encoding is not None
        if not self.holds_ids:
            self._refuse("vocabulary", "needs an encoding")
            return options.size or len(options.columns or ()) or self.required_size()
        for key in ("standardize", "fill"):
            self._refuse(key, "is for numbers, not for ids")
        if options.columns and len(options.columns) > 1:
            raise ConfigError("ids come from one column")
        if options.encoding in (None, "groups"):
            self._refuse("vocabulary", "is for labels, categories and words")
            return options.size or 0
        return self._vocabulary_size()

    def _vocabulary_size(self) -> int:
        words = self.options.vocabulary
        if words is None:
            return self.required_size()
        if len(set(map(spelled, words))) < len(words):
            raise ConfigError("its vocabulary has an entry twice")
        return len(words) + (self.options.encoding != "labels")

    def _refuse(self, key: str, why: str) -> None:
        if getattr(self.options, key) is not DataOptions.model_fields[key].default:
            raise ConfigError(f"{key} {why}")

    def run_forward(self, frame: Frame) -> None:
        fed = frame.fed
        values = fed.values if self.holds_ids else self.device.from_host(fed.values)
        frame.outputs["output"] = Signal(values, fed.segments, fed.sparse)
