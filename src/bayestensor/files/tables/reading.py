"""What the user says about a table, and what a model remembers of how its table was read."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

Kind = Literal["number", "date", "time", "duration", "label"]


@dataclass(frozen=True)
class TableOptions:
    """The reading flags of the command line. None leaves a matter to the file."""

    sheet: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    skip_lines: frozenset[int | tuple[str, int]] = frozenset()
    """Lines of every file, or pairs of a file and a line."""
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    """Columns that are not among the default modes."""

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> TableOptions:
        """Those of `flags` that are about reading, which are removed from it."""
        return cls(**{own.name: flags.pop(own.name) for own in fields(cls) if own.name in flags})

    def lines_to_skip(self, file: str) -> set[int]:
        names = (Path(file), Path(Path(file).name))
        pairs = (skip if isinstance(skip, tuple) else ("", skip) for skip in self.skip_lines)
        return {line for name, line in pairs if not name or name == file or Path(name) in names}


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
    packed: str | None = None
    """For dates written as one run of digits: their form, such as YYYYMMDDhhmm."""
    first_year: int | None = None
    """Years of two digits lie in the hundred from this one."""
    censoring: str | None = None
    """For a target with values like <0.5: the table's column of −1 (below), 0 and +1 (above)."""


@dataclass(frozen=True)
class Reading:
    """How a model's table was read. It is saved with the model: see docs/model-file.md."""

    modes: list[Column]
    target: Column
    decimal: str | None = None
    date_order: str | None = None
    missing: list[str] = field(default_factory=list)
    other_targets: list[Column] = field(default_factory=list)
    subheader: list[str] = field(default_factory=list)
    """The words of the rows under the header that were left out."""

    @property
    def targets(self) -> list[Column]:
        return [self.target, *self.other_targets]

    @property
    def roles(self) -> list[list[str]]:
        """The names of the targets, and of the modes."""
        return [[own.name for own in columns] for columns in (self.targets, self.modes)]

    def to_notes(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> Reading:
        lists = {key: [Column(**own) for own in notes.get(key, [])] for key in ("modes", "other_targets")}
        return cls(**{**notes, **lists, "target": Column(**notes["target"])})
