"""A measured cell, and the file of JSON lines that keeps it."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Result:
    """Times are in seconds. The rivals come fastest first; yardsticks do not compete."""

    table: str
    tags: list[str]
    ours: float
    rivals: dict[str, float]
    yardsticks: dict[str, float]

    @property
    def speed_up(self):
        return min(self.rivals.values()) / self.ours

    def against(self, yardstick):
        """Our time over that of a yardstick, at its best thread count."""
        times = [time for name, time in self.yardsticks.items() if name.split("/")[0] == yardstick]
        return self.ours / min(times) if times else None

    def append_to(self, path):
        with path.open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def load(path):
    """The last measurement of each cell."""
    results = [Result(**json.loads(line)) for line in path.read_text().splitlines()]
    return list({(result.table, *result.tags): result for result in results}.values())
