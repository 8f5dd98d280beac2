"""Learns how to prepare a network's data, and prepares every later feed in that way."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nonlin.net.config import NodeOptions, TableOptions
from nonlin.net.data import encodings
from nonlin.net.data.batches import Batch, Dataset, Fed, Partitions, common_count
from nonlin.net.data.cells import Cells, missing_numbers
from nonlin.net.data.feeds import Feed, Found, Part
from nonlin.net.data.learning import Counts, Learned, Moments
from nonlin.net.data.notation import Notation
from nonlin.net.data.pairs import Pairs
from nonlin.net.data.roles import Roles
from nonlin.net.data.unknowns import Unknowns
from nonlin.net.data.vocabulary import Vocabularies
from nonlin.net.devices import HostArray
from nonlin.net.errors import DataError
from nonlin.net.layers.data import Data, DataOptions
from nonlin.net.layers.node import Node
from nonlin.net.layers.objective import Limit, Objective
from nonlin.net.sequences import Segments, Sequences

log = logging.getLogger("nonlin.net")

_NOTHING = Learned()


class Units(NamedTuple):
    """Takes a standardised prediction back to its column's units, as `y * scale + mean`."""

    mean: HostArray
    scale: HostArray

    def restored(self, values: Any) -> Any:
        if isinstance(values, Sequences):
            return Sequences(self.restored(values.rows), values.offsets, values.sub_offsets)
        return (values * self.scale + self.mean).astype(values.dtype)


class Preparation:
    """It is made from a config's layers, and gets their `nodes` once the network is built."""

    def __init__(self, layers: Mapping[str, NodeOptions], options: TableOptions) -> None:
        self.options, self.roles = options, Roles(layers)
        self.learned: dict[str, Learned] = {}
        self.nodes: Mapping[str, Node] = {}
        self.vocabularies = Vocabularies()
        self.patterns = list(dict.fromkeys(p for x in self.roles.data.values() for p in x.patterns))

    @cached_property
    def _wanted(self) -> dict[str, bool]:
        wanted: dict[str, bool] = {}
        for layer in self.roles.data.values():
            is_numbers = not layer.holds_ids and layer.encoding != "dates"
            wanted |= {name: is_numbers and wanted.get(name, True) for name in layer.patterns}
        return wanted | {name: True for name in self.roles.data if name not in wanted}

    def opened(self, feed: Any, extra: Iterable[str] = (), *, keep: bool = False) -> Feed:
        """Open a feed for the data layers' columns, and for the `extra` ones."""
        if isinstance(feed, Feed):
            return feed
        habit = next((each.notation for each in self.learned.values() if each.notation), {})
        wanted = self._wanted | dict.fromkeys(extra, False)
        return Feed(feed, Notation(self.options, habit), wanted, keep=keep)

    def dataset(self, feed: Any, layers: Sequence[Node], *, learning: bool = False) -> Dataset:
        """Return all the data that `layers` read, in memory.

        With `learning`, rows with no target are left out, and the layers learn their preparation if
        that is still to do. What is learned is kept only if all of the data is good.
        """
        if isinstance(feed, Dataset):
            return self._own(feed)
        reading = _Reading(self, self.opened(feed, keep=learning), layers, learning, learning)
        parts = [reading.encoded(part) for part in reading.feed]
        data = reading.dataset({name: Fed.joined([p[name] for p in parts]) for name in parts[0]})
        if learning and isinstance(data, Pairs):
            data.check_learnable()
        reading.finish()
        return data

    def for_training(self, feed: Any, layers: Sequence[Node]) -> Dataset | Partitions:
        """Like `dataset` with `learning`, but leave a Dask collection out of memory."""
        if isinstance(feed, Partitions):
            return feed
        if isinstance(feed, Dataset) or (feed := self.opened(feed, keep=True)).partitions is None:
            return self.dataset(feed, layers, learning=True)
        reading = _Reading(self, feed, layers, learning=True, labelled=True)

        def load(number: int) -> Dataset:
            return reading.dataset(reading.encoded(feed.partition(number)))

        seen = [(data.samples, data.names) for data in map(load, range(len(feed.partitions)))]
        reading.finish()
        return Partitions(load, [samples for samples, _ in seen], seen[0][1])

    def learn_if_present(self, feed: Any, layers: Sequence[Node]) -> None:
        """Learn for layers that training does not read, so that its feed need not have them."""
        fresh = [x for x in layers if isinstance(x, Data) and x.name not in self.learned]
        if isinstance(feed, Feed) and (fresh := [x for x in fresh if x.options.needs_learning]):
            names = [layer.name for layer in fresh if self.has(feed.first, layer.name)]
            with suppress(DataError):
                self.learned = self.learn(feed, names)[0]

    def parts(
        self, feed: Any, layers: Sequence[Node], *, labelled: bool = False
    ) -> Iterator[Dataset]:
        """Yield the data a part at a time. With `labelled`, rows with no target are left out."""
        if isinstance(feed, Dataset | Partitions):
            return map(self._own, feed.parts())
        return (data for _, data in self.with_sources(self.opened(feed), layers, labelled=labelled))

    def with_sources(
        self, feed: Feed, layers: Sequence[Node], *, labelled: bool = False
    ) -> Iterator[tuple[Part, Dataset]]:
        """Yield each part of the feed with its data."""
        reading = _Reading(self, feed, layers, learning=False, labelled=labelled)
        for part in feed:
            yield part, reading.dataset(reading.encoded(part))
        reading.finish()

    def absent(self, feed: Any, layers: Iterable[Node]) -> list[str]:
        """Return the data layers among `layers` that an opened or prepared feed has nothing for."""
        names = [layer.name for layer in layers if isinstance(layer, Data)]
        if isinstance(feed, Dataset | Partitions):
            return [name for name in names if name not in feed.names]
        return [name for name in self.to_read(feed.first, names) if not self.has(feed.first, name)]

    def learn(
        self, feed: Feed, names: Collection[str], sampled: Collection[str] = ()
    ) -> tuple[dict[str, Learned], dict[str, Moments | Counts]]:
        """Return `learned` with those data layers added, and the summaries that it comes from.

        The layers in `sampled` get a summary even if they have nothing to learn.
        """
        data, twins, learned = self.roles.data, self.roles.twins, dict(self.learned)
        fresh = [name for name in names if name not in learned and data[name].needs_learning]
        summaries: dict[str, Moments | Counts] = {}
        for name in [*fresh, *sampled]:
            if name not in summaries:
                summary = (Counts if data[name].holds_ids else Moments)(data[name])
                summaries |= dict.fromkeys(twins[name], summary)
        filled = False
        with np.errstate(all="ignore"):
            for part in feed if summaries else ():
                with part.blamed():
                    for name, found in self.found(part, names, labelled=True)[0].items():
                        if name in summaries and not isinstance(found.rows, Cells):
                            raise DataError(f"{name!r} cannot be sparse, with standardize or fill")
                        if name in summaries and len(found.rows):
                            summaries[name].add(found.rows)
                            filled = True
            if summaries and not filled:
                raise DataError("the data has no rows")
            for name in fresh:
                if name not in learned:
                    learned = dict.fromkeys(twins[name], summaries[name].learned()) | learned
        return learned, summaries

    def found(
        self, part: Part, names: Iterable[str], *, labelled: bool
    ) -> tuple[dict[str, Found], int]:
        """Return each layer's share of a part, and how many rows lack a target."""
        data, found = self.roles.data, {}
        for name in names:
            columns = self.learned.get(name, _NOTHING).columns
            found[name] = part.find(data[name], columns, self.patterns)
        targets = [name for name in found if name in self.roles.targets] if labelled else []
        masks = [m for name in targets if (m := _no_target(data[name], found[name])) is not None]
        if not any(mask.any() for mask in masks):
            return found, 0
        rows = common_count({name: each.samples for name, each in found.items()})
        kept = np.flatnonzero(~np.any(masks, axis=0))
        return {name: each.take(kept) for name, each in found.items()}, rows - len(kept)

    def has(self, part: Part, name: str) -> bool:
        return part.has(self.roles.data[name], self.learned.get(name, _NOTHING).columns)

    def to_read(self, part: Part, names: Sequence[str]) -> Sequence[str]:
        """For a ranker and a plain table, swap the second tower for the grade and the query."""
        ranking = self.roles.ranking
        if not ranking or ranking.label not in names or self.has(part, ranking.label):
            return names
        if not self.has(part, ranking.grade):
            return names
        drawn = {ranking.label, *ranking.counterparts}
        return [n for n in dict.fromkeys([*names, ranking.grade, ranking.query]) if n not in drawn]

    def units(self, layer: str) -> Units | None:
        """Return the units of the standardised target that this layer predicts, if there is one."""
        learned = self.learned.get(self.roles.predicted.get(layer, ""), _NOTHING)
        return Units(np.array(learned.mean), np.array(learned.scale)) if learned.mean else None

    def is_plain(self, layer: str) -> bool:
        """Whether no number stands for a gap, and this layer's output will never need `units`."""
        target = self.roles.data.get(self.roles.predicted.get(layer, ""))
        return not (self.options.missing or (target and target.standardize))

    def missing_words(self, layer: Data) -> list[str]:
        return self.options.missing + layer.options.missing

    def missing_numbers(self, layer: Data) -> list[float]:
        """Return the numbers that stand for a gap in this layer, such as -999."""
        return missing_numbers(self.missing_words(layer), self.options.decimal)

    def _own(self, data: Dataset) -> Dataset:
        if data.checked_by is not self:
            raise DataError("the feed was prepared by another network")
        return data


class _Reading:
    """One pass over a feed, with the counts that are reported at its end."""

    def __init__(
        self,
        preparation: Preparation,
        feed: Feed,
        layers: Sequence[Node],
        learning: bool,
        labelled: bool,
    ) -> None:
        self.feed, self._preparation = feed, preparation
        self._learning, self._labelled, self._limits = learning, labelled, _limits(layers)
        self._asked = self._names = [layer.name for layer in layers if isinstance(layer, Data)]
        if preparation.roles.ranking:
            self._names = list(preparation.to_read(feed.first, self._asked))
        self._learned = preparation.learn(feed, self._names)[0] if learning else preparation.learned
        for name in self._names:
            if name not in self._learned and preparation.roles.data[name].needs_learning:
                raise DataError(
                    f"layer {name!r} has yet to learn its preparation: call fit or prepare first"
                )
        self._unknowns: dict[str, Unknowns] = {}
        self._left_out, self._from_pandas = 0, False

    def encoded(self, part: Part) -> Batch:
        with np.errstate(all="ignore"), part.blamed():
            found, left_out = self._preparation.found(part, self._names, labelled=self._labelled)
            self._left_out, self._from_pandas = self._left_out + left_out, part.is_pandas
            return {name: self._fed(name, each) for name, each in found.items()}

    def dataset(self, rows: Batch) -> Dataset:
        preparation, ranking = self._preparation, self._preparation.roles.ranking
        if not ranking or self._names == self._asked:
            return Dataset(rows, preparation)
        label = preparation.nodes[ranking.label]
        return Pairs(
            rows, preparation, ranking, np.int64 if label.holds_ids else label.device.dtype
        )

    def finish(self) -> None:
        """Report on the pass, and keep what it has learned."""
        if self._left_out:
            log.warning(
                "left out %d row%s with no target", self._left_out, "s" * (self._left_out > 1)
            )
        if self._unknowns:
            self._warn_of_unknowns()
        if self._learning:
            for name in self._names:
                old = self._learned.get(name, _NOTHING)
                columns = old.columns or self.feed.columns.get(name)
                notation = old.notation or self.feed.notation.record or None
                self._learned[name] = old.model_copy(
                    update={"columns": columns, "notation": notation}
                )
            self._preparation.learned = self._learned

    def _warn_of_unknowns(self) -> None:
        training = self._learning and self.feed.is_for_training
        found = {name: each.complaint(training) for name, each in self._unknowns.items()}
        if complaints := "; ".join(f"{name}: {text}" for name, text in found.items() if text):
            log.warning(
                "%s. That is far more than the training data had. %s",
                complaints,
                "Vocabularies are learned once: to learn them anew, fit a new Network."
                if training
                else "Are they spelled or formatted otherwise?",
            )
        for name, each in self._unknowns.items() if self._from_pandas else ():
            if word := each.lost_to_pandas():
                log.warning(
                    "%s: the frame has gaps, and %r is a category, which pandas reads as a gap "
                    "unless it is given keep_default_na=False",
                    name,
                    word,
                )

    def _fed(self, name: str, found: Found) -> Fed:
        layer: Any = self._preparation.nodes[name]
        cells, outer = found.rows, found.segments
        if not isinstance(cells, Cells):
            return Fed(encodings.sparse_rows(layer, cells), outer, sparse=True)
        fed = self._encoded(layer, cells, found.from_table)
        for limit in self._limits.get(layer, ()):
            cells.refuse(limit.wrong(fed.values), limit.why)
        if outer is not None and fed.segments is not None:  # sentences in paragraphs
            inner = fed.segments.offsets
            return Fed(fed.values, Segments(inner[outer.offsets], inner))
        return fed if outer is None else Fed(fed.values, outer)

    def _encoded(self, layer: Data, cells: Cells, from_table: bool) -> Fed:
        name, encoding = layer.name, layer.options.encoding
        learned = self._learned.get(name, _NOTHING)
        if not layer.holds_ids:
            return Fed(encodings.numbers(layer, learned, cells, from_table))
        if encoding is None:
            return Fed(cells.ids(layer.size))
        if encoding == "groups":
            return Fed(encodings.groups(cells, self.feed.groups.setdefault(name, {})))
        entries = layer.options.vocabulary or learned.vocabulary or []
        vocabulary = self._preparation.vocabularies.of(name, entries)
        if encoding == "labels":
            return Fed(encodings.labels(cells, vocabulary))
        unknowns = self._unknowns.setdefault(name, Unknowns(encoding, learned, vocabulary))
        if encoding == "words":
            return encodings.word_ids(cells, vocabulary, unknowns)
        return Fed(encodings.categories(cells, vocabulary, unknowns))


def _no_target(layer: DataOptions, found: Found) -> HostArray | None:
    """Say which rows have a gap. Return None if none has, and for sequences and sparse rows."""
    if found.segments is not None or not isinstance(found.rows, Cells):
        return None
    if layer.encoding == "labels":
        texts, codes = found.rows.distinct
        return codes == texts.index("") if "" in texts else None
    gaps = found.rows.gaps
    return np.asarray(gaps.any(axis=1)) if gaps.any() else None


def _limits(layers: Sequence[Node]) -> dict[Node, list[Limit]]:
    """Collect for each layer what the objectives that read it ask of its values."""
    limits: dict[Node, list[Limit]] = {}
    for objective in layers:
        for limit in objective.limits() if isinstance(objective, Objective) else ():
            limits.setdefault(limit.source, []).append(limit)
    return limits
