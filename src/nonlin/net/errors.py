"""What can be wrong with a config, with data, with a checkpoint or with a run."""

import difflib
from collections.abc import Iterable


class NetworkError(ValueError):
    """The base of every error that a user's config, data or file can cause."""


class ConfigError(NetworkError):
    """A network cannot be built as described."""


class DataError(NetworkError):
    """Data does not fit the network."""


class CheckpointError(NetworkError):
    """A file is not a whole checkpoint that this version can read."""


class DivergedError(NetworkError, FloatingPointError):
    """A cost is no longer a finite number."""


def blame(error: BaseException, *layers: str) -> None:
    """Put the layers' names in an error's message, or in a note if it formats its own message."""
    where = f"layer{'s' if len(layers) > 1 else ''} {', '.join(map(repr, layers))}"
    plain = type(error).__str__ is BaseException.__str__
    if plain and [type(part) for part in error.args] in ([], [str]):
        error.args = (": ".join([where, *error.args]),)
    else:
        error.add_note(f"in {where}")


def choices(wrong: object, known: Iterable[str]) -> str:
    """End a message about an unknown name, with the nearest known name or else the first few."""
    names = list(known)
    by_folded = {name.casefold(): name for name in names}
    if nearest := difflib.get_close_matches(str(wrong)[:100].casefold(), by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    listed = ", ".join(f"{name!r:.40}" for name in names[:16]) or "none"
    return f"known: {listed}{', ...' if len(names) > 16 else ''}"
