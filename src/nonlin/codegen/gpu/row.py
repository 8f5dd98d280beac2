"""Finds where a thread's row, and each of the row's packets, lie in every operand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.packet import WORD, Packet
from nonlin.codegen.gpu.schedule import COUNTER
from nonlin.expr import ops
from nonlin.expr.graph import Expr


class Row:
    """The row of the running thread.

    The launch gives the number of lanes, so one kernel serves rows of many lengths. A thread past
    the last row gets an empty row, because it must still reach every barrier.
    """

    def __init__(self, language: Language, leaves: Sequence[Expr]) -> None:
        self._language, self._writer = language, language.writer
        self._schedule = schedule = language.schedule
        self._parts = language.word("parts") if schedule.split else str(schedule.cluster)
        self._part = self._index(f"group % {self._parts}")
        row, lane, lanes = self._place_thread()
        self._live = self._writer.let("bool", f"{row} < {language.word('rows')}")
        self.lane = self._column(f"{self._part} * {lanes} + {lane}")
        self._lanes = self._column(f"{self._parts} * {lanes}")
        self.leads = f"{lane if schedule.split else self.lane} == 0"  # stores the row's results

        kept = self._positions("kept", schedule.kept, row, packed=not schedule.contiguous)
        self.first = self._index(kept[0])
        starts = [
            "0" if walk == "number" else language.word(f"at{i}")
            for i, walk in enumerate(schedule.walks)
        ]
        self._places = self._moved(starts, "kept", kept)
        if schedule.reduced:
            self._length = language.word("reduced0")
            if schedule.table is not None:
                self._read_table(schedule.table, kept[-1], leaves)
            self._head = self._count_head()
            self._aligned = self._moved(self._places, "reduced", [self._head])
            self._columns = self._column(self.if_live(self._count_columns()))

    def packets(self) -> Iterator[Packet]:
        """Yield the thread's packets. Unless the row is resident, the first stands in a loop."""
        if self._schedule.resident:
            for step in range(self._schedule.resident):
                column = self._column(f"{self.lane} + {step} * {self._lanes}")
                yield self._packet(column, self._writer.let("bool", f"{column} < {self._columns}"))
        else:
            with self._writer.loop(self.lane, self._columns, self._lanes) as column:
                yield self._packet(column, None)
        if self._schedule.aligned_by is not None:
            yield self._loose_element()

    def own_packet(self, valid: str | None = None) -> Packet:
        """Return the packet of the values that a row has one of. By default, live rows have it."""
        schedule, places = self._schedule, self._places
        if schedule.split:  # each part of a row has a result of its own
            places = self._moved(places, "part", [self._part])
        size = 1 if schedule.contiguous else schedule.packet
        return Packet(self._language, places, "kept0", size, valid or self._live)

    def if_live(self, value: str) -> str:
        """Return the index `value`, or 0 in a thread past the last row."""
        return self._writer.select("index", self._live, value, 0)

    def _place_thread(self) -> tuple[str, str, str]:
        """Return the thread's row, its lane within the group, and how many lanes a group has."""
        schedule, word = self._schedule, self._language.word

        def index(small: str) -> str:
            return self._index(self._writer.cast("index", small))

        if not schedule.reduced:
            return self._index(f"group * {schedule.threads} + {index('thread')}"), "0", "1"
        # Neighbouring threads take neighbouring memory: the lanes of a row, or else several rows.
        lanes, rows = word("lanes", "u32"), word("group_rows", "u32")
        inner = lanes if schedule.contiguous else rows
        fast, slow = index(f"thread % {inner}"), index(f"thread / {inner}")
        lane, row = (fast, slow) if schedule.contiguous else (slow, fast)
        return self._index(f"group / {self._parts} * {index(rows)} + {row}"), lane, index(lanes)

    def _packet(self, column: str, valid: str | None) -> Packet:
        schedule = self._schedule
        positions = self._positions("reduced", schedule.reduced, column, schedule.contiguous)
        places = self._moved(self._aligned, "reduced", positions)
        loop = "reduced0" if schedule.contiguous else "kept0"
        return Packet(self._language, places, loop, schedule.packet, valid)

    def _loose_element(self) -> Packet:
        """The first lanes take one element each of those before and after the aligned packets."""
        after = f"{self.lane} + {self._columns} * {self._schedule.packet}"
        position = self._writer.select("index", f"{self.lane} < {self._head}", self.lane, after)
        valid = self._writer.let("bool", f"{self._live} && {position} < {self._length}")
        places = self._moved(self._places, "reduced", [position])
        return Packet(self._language, places, "reduced0", 1, valid)

    def _count_head(self) -> str:
        """Count the elements before the row's first aligned packet."""
        if (leader := self._schedule.aligned_by) is None:
            return "0"
        head = self._index(f"(0 - {self._places[leader]}) & {self._schedule.packet - 1}")
        return self._writer.select("index", f"{head} < {self._length}", head, self._length)

    def _count_columns(self) -> str:
        """Count the row's whole packets."""
        schedule = self._schedule
        if schedule.table is None and schedule.aligned_by is None:
            return self._language.word("columns")
        size = schedule.packet if schedule.contiguous else 1
        return f"({self._length} - {self._head}) / {size}"

    def _read_table(self, buffer: int, entry: str, leaves: Sequence[Expr]) -> None:
        table, start = self._language.storage(buffer, WORD), self.if_live(f"3 * {entry}")
        read, written, self._length = (
            self._index(self._writer.cast("index", table.load_item(f"{start} + {i}")))
            for i in range(3)
        )
        before = self._places
        self._places = [
            *self._moved(before, "reduced", [read])[: len(leaves)],
            *self._moved(before, "reduced", [written])[len(leaves) :],
        ]
        for i, leaf in enumerate(leaves):
            if self._schedule.accesses[i].element == COUNTER:  # it counts within the segment
                self._places[i] = self._length if leaf is ops.LENGTH else before[i]

    def _positions(self, kind: str, loops: int, number: str, packed: bool) -> list[str]:
        """Split `number` into a position in each loop. If `packed`, the first counts packets."""
        positions = []
        for loop in range(loops - 1):
            count = self._language.word(f"{kind}{loop}_count")
            outer = self._index(f"{number} / {count}")
            positions.append(self._index(f"{number} - {outer} * {count}"))
            number = outer
        positions.append(number)
        if packed:
            positions[0] += f" * {self._schedule.packet}"
        return positions

    def _moved(self, places: Sequence[str], kind: str, positions: Sequence[str]) -> list[str]:
        """Return each operand's index after these steps along the loops of one kind."""
        schedule = self._schedule
        fast = "reduced0" if schedule.contiguous else "kept0"

        def step(operand: int, loop: str, position: str) -> str:
            if loop == fast and schedule.walks[operand] != "strided":
                return position if schedule.walks[operand] == "dense" else "0"
            return f"{position} * {self._language.word(f'{loop}_{operand}')}"

        def moved(operand: int, place: str) -> str:
            steps = [step(operand, f"{kind}{loop}", x) for loop, x in enumerate(positions)]
            return self._index(" + ".join([place, *steps]))

        return [x if schedule.walks[i] == "number" else moved(i, x) for i, x in enumerate(places)]

    def _column(self, value: str) -> str:
        """A resident row is short, so its columns need only half of an index's registers."""
        type = self._language.short_index if self._schedule.resident else "index"
        return self._writer.let(type, value)

    def _index(self, value: object) -> str:
        return self._writer.let("index", value)
