"""The layer through which a batch enters a network."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from nonlin.net.config import Flag, Names, NodeOptions, Size, Words
from nonlin.net.data.values import spelled
from nonlin.net.errors import ConfigError
from nonlin.net.layers.node import Node
from nonlin.net.layers.registry import register_layer
from nonlin.net.signals import Frame, Signal

NUMBERS_OF_A_DATE = 4


class DataOptions(NodeOptions):
    ids: Flag = False
    columns: Names | None = None
    encoding: Literal["labels", "categories", "words", "groups", "dates", "gaps"] | None = None
    vocabulary: Names | None = None
    min_count: Size = 1
    bins: Annotated[Size, Field(le=256)] | None = None
    standardize: Flag = False
    fill: float | Literal["mean", "median"] | None = None
    missing: Words = []  # noqa: RUF012

    @property
    def patterns(self) -> list[str]:
        """The names of the layer's columns, in which `*` stands for any text."""
        return self.columns or [self.name]

    @property
    def holds_ids(self) -> bool:
        return self.ids or self.encoding not in (None, "dates", "gaps")

    @property
    def has_vocabulary(self) -> bool:
        return self.encoding in ("labels", "categories", "words")

    @property
    def prepares(self) -> bool:
        """Whether the layer's values may differ from the numbers that it is fed."""
        return bool(self.encoding or self.standardize or self.fill is not None or self.missing)

    @property
    def needs_learning(self) -> bool:
        if self.has_vocabulary:
            return self.vocabulary is None
        return self.standardize or isinstance(self.fill, str)

    @property
    def outputs_per_column(self) -> int:
        return NUMBERS_OF_A_DATE if self.encoding == "dates" else 1

    @property
    def width(self) -> int | None:
        """The number of columns that the layer reads, or None if only the data can tell."""
        if self.holds_ids:
            return 1
        if self.size:
            return self.size // self.outputs_per_column
        named = self.columns and not any("*" in pattern for pattern in self.columns)
        return len(self.columns) if self.columns and named else None


@register_layer("data")
class Data(Node):
    """Ids without a size have no upper bound, and a size of 0."""

    Options, arity, repeatable = DataOptions, (0, 0), True
    options: DataOptions

    def build(self) -> int:
        options = self.options
        self.holds_ids = options.holds_ids
        if options.encoding not in ("categories", "words"):
            self._refuse("min_count", "is for categories and words")
        if not options.has_vocabulary:
            self._refuse("vocabulary", "needs an encoding: labels, categories or words")
        if not self.holds_ids:
            width = options.width or len(options.columns or ()) or self.required_size()
            return width * options.outputs_per_column
        for key in ("standardize", "fill", "bins"):
            self._refuse(key, "is for numbers, not for ids")
        if options.columns and len(options.columns) > 1:
            raise ConfigError("only numbers, dates and categories can come from several columns")
        return self._vocabulary_size() if options.has_vocabulary else options.size or 0

    def _vocabulary_size(self) -> int:
        entries = self.options.vocabulary
        if entries is None:
            return self.required_size()
        if len(set(map(spelled, entries))) < len(entries):
            raise ConfigError("its vocabulary has an entry twice")
        return len(entries) + (self.options.encoding != "labels")

    def _refuse(self, key: str, why: str) -> None:
        if getattr(self.options, key) is not DataOptions.model_fields[key].default:
            raise ConfigError(f"{key} {why}")

    def run_forward(self, frame: Frame) -> None:
        fed = frame.fed
        values = fed.values if self.holds_ids else self.device.from_host(fed.values)
        frame.outputs["output"] = Signal(values, fed.segments, fed.sparse)
