"""Where a thread's row, and each of its packets, lie in every operand."""

from __future__ import annotations

from collections.abc import Sequence

from nonlin.codegen.gpu.languages import Language
from nonlin.codegen.gpu.packet import WORD, Packet


class Row:
    """Threads past the last row get an empty one, since they must still reach every barrier."""

    def __init__(self, language: Language, arguments: int) -> None:
        self._language, self._writer = language, language.writer
        self._schedule = schedule = language.schedule
        word, let = language.word, self._index
        slots, lanes = schedule.rows_per_group, schedule.lanes
        self.lane = let(f"thread % {lanes}" if schedule.across else f"thread / {slots}")
        slot = f"thread / {lanes}" if schedule.across else f"thread % {slots}"
        self.parts = word("parts") if schedule.split else "1"
        self.part = let(f"group % {self.parts}")
        row = let(f"group / {self.parts} * {slots} + {slot}")
        self._live = self._writer.let("bool", f"{row} < {word('rows')}")

        kept = self._positions("kept", schedule.kept, row, None if schedule.across else "")
        self._first = kept[0]
        operands = len(schedule.accesses) + bool(schedule.random)
        self._places = self._moved([f"at{i}" for i in range(operands)], "kept", kept, word=True)
        self._length = word("reduced0") if schedule.reduced else "1"
        if schedule.table is not None:
            self._read_table(schedule.table, kept[-1], arguments)
        self._skew = "0"
        if schedule.skewed_by is not None:
            self._skew = let(f"{self._places[schedule.skewed_by]} & {schedule.packet - 1}")
        self.columns = self._if_live(self._count_columns())

    def step(self, number: int) -> Packet:
        """One of a resident row's packets. Only those near its ends can stick out."""
        schedule = self._schedule
        one_length = schedule.reduced == 1 and schedule.table is None
        inner = one_length and 0 < number < schedule.resident - 2
        return self.packet(f"({self.lane} + {number * schedule.lanes})", ragged=not inner)

    def packet(self, column: str, *, ragged: bool = True) -> Packet:
        schedule = self._schedule
        if not schedule.reduced:
            return self.own_packet()
        skew = f" - {self._skew}" if schedule.across else None
        positions = self._positions("reduced", schedule.reduced, column, skew)
        places = self._moved(self._places, "reduced", positions)
        loop, first = ("reduced0", positions[0]) if schedule.across else ("kept0", self._first)
        extent = self._length if schedule.across else self._language.word("kept0")
        extent = self._writer.select("index", f"{column} < {self.columns}", extent, 0)
        return Packet(self._language, places, loop, first, extent, schedule.packet, ragged)

    def own_packet(self) -> Packet:
        """For what a row has one of. Each part of a row has a result of its own."""
        language, schedule, places = self._language, self._schedule, self._places
        if schedule.split:
            places = self._moved(places, "part", [self.part])
        if schedule.across:
            return Packet(language, places, "", "0", self._if_live("1"), 1)
        extent = self._if_live(language.word("kept0"))
        return Packet(language, places, "kept0", self._first, extent, schedule.packet)

    def _count_columns(self) -> str:
        schedule = self._schedule
        if schedule.reduced > 1:
            return self._language.word("columns")
        if not schedule.across:
            return self._length
        return f"({self._length} + {self._skew} + {schedule.packet - 1}) / {schedule.packet}"

    def _read_table(self, buffer: int, entry: str, arguments: int) -> None:
        table, start = self._language.storage(buffer, WORD), self._if_live(f"3 * {entry}")
        read, written, self._length = (
            self._index(self._writer.cast("index", table.load_item(f"{start} + {i}")))
            for i in range(3)
        )
        self._places = [
            *self._moved(self._places, "reduced", [read])[:arguments],
            *self._moved(self._places, "reduced", [written])[arguments:],
        ]

    def _positions(self, kind: str, loops: int, number: str, skew: str | None) -> list[str]:
        """Unless `skew` is None, `number` counts the first loop in packets."""
        positions = []
        for loop in range(loops - 1):
            count = self._language.word(f"{kind}{loop}_count")
            outer = self._index(f"{number} / {count}")
            positions.append(self._index(f"{number} - {outer} * {count}"))
            number = outer
        positions.append(number)
        if skew is not None:
            positions[0] = self._index(f"{positions[0]} * {self._schedule.packet}{skew}")
        return positions

    def _moved(
        self, places: Sequence[str], kind: str, positions: Sequence[str], word: bool = False
    ) -> list[str]:
        schedule, named = self._schedule, self._language.word
        walks = [*(access.walk for access in schedule.accesses), schedule.random]
        fast = "reduced0" if schedule.across else "kept0"

        def moved(i: int, place: str) -> str:
            steps = [
                f"{x}"
                if f"{kind}{loop}" == fast and walks[i] == "dense"
                else f"{x} * {named(f'{kind}{loop}_{i}')}"
                for loop, x in enumerate(positions)
            ]
            return self._index(" + ".join([named(place) if word else place, *steps]))

        return [x if walks[i] == "number" else moved(i, x) for i, x in enumerate(places)]

    def _index(self, value: object) -> str:
        return self._writer.let("index", value)

    def _if_live(self, value: str) -> str:
        return self._writer.select("index", self._live, value, 0)
