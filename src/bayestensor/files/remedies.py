"""One message with all the flags that a table needs, found by following each refusal's own advice."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from bayestensor.files.formats import FileError
from bayestensor.files.tables.reading import TableOptions

_MOST_ATTEMPTS = 20
_MOST_SHOWN = 6


@dataclass(frozen=True)
class Remedy:
    """What gets the reader past one refusal."""

    flags: tuple[str, ...] = ()
    changes: dict[str, Any] = field(default_factory=dict)
    """To the options. A tuple is added to the one that is there."""
    skips: frozenset[tuple[str, int]] = frozenset()
    """Files and lines that hold no reading."""
    to_mend: frozenset[tuple[str, int]] = frozenset()
    """Files and lines that may hold one, and are left out only to see what else is wrong."""

    def applied_to(self, options: TableOptions) -> TableOptions:
        changes: dict[str, Any] = {
            key: (*getattr(options, key), *value) if isinstance(value, tuple) else value
            for key, value in self.changes.items()
        }
        return replace(options, **changes, skip_lines=self.skips.union(self.to_mend, options.skip_lines))


class Refusal(FileError):
    def __init__(self, message: str, *remedies: Remedy) -> None:
        super().__init__(message)
        self.remedies = remedies


def with_all_flags[Result](
    read: Callable[[TableOptions], Result], options: TableOptions, files: Sequence[Path]
) -> Result:
    """What `read` gives. If it refuses, so does this, with every refusal that would have followed."""
    messages: list[str] = []
    remedies: list[Remedy] = []
    for _ in range(_MOST_ATTEMPTS):
        try:
            result = read(options)
        except FileError as error:
            own = getattr(error, "remedies", ())
            if not own and remedies and "encoding" in remedies[-1].changes:
                remedies.pop()  # That was not its encoding.
                break
            if str(error) in messages:
                break
            messages.append(str(error))
            remedies += own
            for remedy in own:
                options = remedy.applied_to(options)
            if not own:
                break
        else:
            if not messages:
                return result
            break
    raise FileError(_joined(messages, remedies, files))


def of_each[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results, or the first refusal with the lines to skip in all, so that one attempt serves."""
    results, refusals = [], []
    for item in items:
        try:
            results.append(function(item))
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals:
        # Of any other remedy, the user must hear the cause.
        skips = [remedy for refusal in refusals[1:] for remedy in refusal.remedies if remedy.skips]
        raise Refusal(str(refusals[0]), *refusals[0].remedies, *skips)
    return results


def flag(name: str, value: str) -> str:
    """As a shell takes it. A value that may begin with a minus is joined to its flag."""
    if not re.fullmatch(r"[-+.,:=/\w]+", value):
        value = f"'{value}'" if re.search(r'["$`!\\]', value) else f'"{value}"'
    return f"--{name}{'=' if name == 'missing' else ' '}{value}"


def skip_flag(lines: Iterable[int], file: str | None = None) -> str:
    runs = groupby(enumerate(sorted(set(map(int, lines)))), lambda pair: pair[1] - pair[0])
    spans = [[line for _, line in run] for _, run in runs]
    text = ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return flag("skip-lines", f"{file}:{text}" if file else text)


def _joined(messages: list[str], remedies: list[Remedy], files: Sequence[Path]) -> str:
    skips = {skip for remedy in remedies for skip in remedy.skips}
    lines = {str(file): {line for name, line in skips if name == str(file)} for file in files}
    shared = set.intersection(*lines.values())
    flags = [skip_flag(shared)] if shared else []
    flags += [skip_flag(own - shared, file) for file, own in lines.items() if own - shared]
    flags += dict.fromkeys(text for remedy in remedies for text in remedy.flags)
    if len(messages) == 1 and all(text in messages[0] for text in flags):
        return messages[0]
    more = [f"And {len(messages) - _MOST_SHOWN} more of the kind"] if len(messages) > _MOST_SHOWN else []
    shown = [f"{message}." for message in (*messages[:_MOST_SHOWN], *more)]
    return "\n".join([*shown, *([f"All the flags together: {' '.join(flags)}"] if flags else [])])
