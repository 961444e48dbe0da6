"""What a command has to say, as a short summary or as one JSON object."""

import json
import re
import shutil
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import click

_FORM_FLAGS = {"CP": "--form cp", "TensorTrain": "--form train"}


@dataclass
class Outcome:
    facts: dict[str, Any] = field(default_factory=dict)
    """What `--json` prints."""
    blocks: dict[str, dict[str, str]] = field(default_factory=dict)
    """What people read: lines of a key and a text, under headings."""
    notes: list[str] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    is_aside: bool = False
    """Whether the results went to standard output, so that the summary must go to standard error."""

    def print(self, as_json: bool) -> None:
        if as_json:
            click.echo(json.dumps({**self.facts, "notes": self.notes, "written": self.written}))
            return
        paragraphs = [_block(heading, lines) for heading, lines in self.blocks.items()]
        paragraphs.append("\n".join(_wrapped(f"Note: {note}", "", 6) for note in self.notes))
        paragraphs.append(
            "\n".join(f"Wrote the {what} to {_tame(path)}" for what, path in self.written.items())
        )
        _echo("\n\n".join(filter(None, paragraphs)), to_error=self.is_aside)


@contextmanager
def warnings_as_notes() -> Iterator[list[str]]:
    """Yield a list that, once the block has ended, holds the warnings which concern the user."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield notes
    for_programmers = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)
    notes += dict.fromkeys(
        str(each.message) for each in caught if not issubclass(each.category, for_programmers)
    )


def with_flags(message: str) -> str:
    """An estimator's message, in the words of the command line."""
    message = re.sub(
        r"\b(max_rank|max_iter|noise_std|noise_ratio|noise_by|sample_axis)\b(=?)", _as_flag, message
    )
    message = message.replace("use BayesianTensorTrain", "use --form train")
    message = re.sub(r"\blikelihood='(\w+)'", r"--likelihood \1", message)
    message = message.replace("keep_outliers=True", "--keep-outliers")
    message = re.sub(r"\binference='(\w+)'", r"--inference \1", message)
    message = message.replace("; see diagnostics_. Raise n_draws", ". Raise --draws")
    return re.sub(r"\bFunctional(CP|TensorTrain)\b(?! needs)", lambda form: _FORM_FLAGS[form[1]], message)


def _as_flag(parameter: re.Match[str]) -> str:
    return "--" + parameter[1].replace("_", "-") + " " * len(parameter[2])


def print_error(message: str, as_json: bool) -> None:
    _echo("Error: " + "\n".join(map(_tame, message.split("\n"))), to_error=True)
    if as_json:
        click.echo(json.dumps({"error": message}))


def _block(heading: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines)) + 4
    rows = (_wrapped(text, f"  {_tame(key)}".ljust(width), width) for key, text in lines.items())
    return "\n".join([click.style(_tame(heading), bold=True), *rows])


def _wrapped(text: str, start: str, indent: int) -> str:
    columns = max(shutil.get_terminal_size((120, 24)).columns, 60)
    return textwrap.fill(
        _tame(text) or "-",
        columns,
        initial_indent=start,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )


def _tame(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(
        char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text
    )


def _echo(text: str, to_error: bool) -> None:
    encoding = (sys.stderr if to_error else sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), err=to_error)
