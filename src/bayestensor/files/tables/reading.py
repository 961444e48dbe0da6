"""What the user says about a table, and what a model remembers of how its table was read."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

Kind = Literal["number", "date", "time", "label"]


@dataclass(frozen=True)
class TableOptions:
    """The reading flags of the command line. None leaves a matter to the file."""

    sheet: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    skip_lines: frozenset[int] = frozenset()
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "TableOptions":
        """Those of `flags` that are about reading, which are removed from it."""
        return cls(**{own.name: flags.pop(own.name) for own in fields(cls) if own.name in flags})


@dataclass(frozen=True)
class Column:
    """One mode, target or weight."""

    name: str
    sources: list[str]
    """The file's columns that it comes from: several for a date in parts."""
    kind: Kind | None = None
    """None until a file has shown it. A `time` of day is read as hours."""
    units: str = ""
    zoned: bool | None = None
    """Whether its dates have a time zone."""
    clock_digits: int | None = None
    """For a time of day written as a bare number: 2 for hours, 4 for HHMM, 6 for HHMMSS."""
    verbatim: bool = False
    """Whether labels that differ only in case or punctuation are different labels."""


@dataclass(frozen=True)
class Reading:
    """How a model's table was read. It is saved with the model: see docs/model-file.md."""

    modes: list[Column]
    target: Column
    decimal: str | None = None
    date_order: str | None = None
    missing: list[str] = field(default_factory=list)

    def to_notes(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> "Reading":
        columns = {"modes": [Column(**mode) for mode in notes["modes"]], "target": Column(**notes["target"])}
        return cls(**{**notes, **columns})
