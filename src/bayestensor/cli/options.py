"""The flags that several commands share."""

import codecs
import csv
import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

MODEL = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)

LIKELIHOODS = ("auto", "gaussian", "positive", "count", "binary", "angle")

_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def parsed_by(parse: Callable[[Any], Any]) -> Callable[..., Any]:
    """A Click callback that leaves an absent flag as None."""

    def callback(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
        try:
            return None if value in (None, ()) else parse(value)
        except (ValueError, LookupError) as error:
            raise click.BadParameter(f"{error}.") from error

    return callback


def _paths(patterns: tuple[str, ...]) -> tuple[Path, ...]:
    """With wildcards expanded, which the shells of Windows leave to the program."""
    paths: list[Path] = []
    for pattern in patterns:
        found = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not found:
            raise ValueError(f"{pattern!r} does not exist")
        paths += map(Path, found)
    return tuple(paths)


def files(required: bool) -> Decorator:
    callback = parsed_by(_paths)
    return click.argument(
        "files",
        type=click.Path(),
        nargs=-1,
        required=required,
        callback=lambda *given: callback(*given) or (),
    )


def names(values: tuple[str, ...]) -> tuple[str, ...]:
    """Lists are parted by commas. Double quotes keep a name with a comma whole."""
    return tuple(
        name.strip() for row in csv.reader(values, skipinitialspace=True) for name in row if name.strip()
    )


def order(text: str) -> str | tuple[str, ...]:
    return text if text in ("auto", "given") else names((text,))


def likelihoods(values: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [value.rpartition("=")[::2] for value in values]
    if not all(kind in LIKELIHOODS for _, kind in pairs):
        raise ValueError(f"give one of {', '.join(LIKELIHOODS)}")
    return pairs


def probabilities(values: tuple[str, ...]) -> list[float]:
    numbers = list(dict.fromkeys(map(float, names(values))))
    if not all(0 < number < 1 for number in numbers):
        raise ValueError("give probabilities between 0 and 1, such as 0.5,0.95")
    return numbers


def thresholds(values: tuple[str, ...]) -> list[tuple[str, float]]:
    return [(target, float(number)) for target, _, number in (value.rpartition("=") for value in values)]


def nonnegative(text: str) -> str | bool | tuple[str, ...]:
    words: dict[str, str | bool] = {"auto": "auto", "all": True, "none": False}
    return words.get(text, names((text,)))


def _ranks(text: str) -> str | int | list[int]:
    if text == "auto":
        return text
    if not re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", text):
        raise ValueError(f"give auto, one number, or a list such as 6,5,4, not {text!r}")
    return [int(rank) for rank in text.split(",")] if "," in text else int(text)


def _lines(values: tuple[str, ...]) -> frozenset[int | tuple[str, int]]:
    skipped: set[int | tuple[str, int]] = set()
    for file, _, items in (value.rpartition(":") for value in values):
        for item in names((items,)):
            if not (span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,7}))?", item)):
                raise ValueError("give line numbers such as 2 or 2,40-45, or those of one file as a.csv:2")
            lines = range(int(span[1]), int(span[2] or span[1]) + 1)
            skipped.update((file, line) if file else line for line in lines)
    return frozenset(skipped)


def _delimiter(text: str) -> str:
    delimiter = _DELIMITERS.get(text, text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError("give one character, or comma, semicolon, tab or space")
    return delimiter


def _encoding(text: str) -> str:
    "".encode(text)  # Refuses a codec that is not for text.
    return codecs.lookup(text).name


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a summary.")

missing = click.option(
    "--missing",
    multiple=True,
    metavar="[COLUMN=]CODE",
    callback=parsed_by(tuple),
    help="A value that stands for a missing one, as in --missing=-200; repeat for several. "
    "--missing=none says that values which look like codes are real.",
)

array_reading = together(
    click.option("--variable", metavar="NAME", help="Which array, if the file holds several."),
    click.option("--included-only", is_flag=True, help="Only what a PLS Toolbox dataset marks as included."),
)

matrix_reading = together(
    missing,
    click.option(
        "--skip-lines",
        multiple=True,
        metavar="[FILE:]N,N-M",
        callback=parsed_by(_lines),
        help="Lines to leave out of each file or of one, such as a row of units.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(list(_DECIMALS)),
        metavar="point|comma",
        callback=parsed_by(_DECIMALS.get),
        help="For numbers such as 1,234, if the file does not settle it.",
    ),
    click.option(
        "--delimiter", metavar="CHAR", callback=parsed_by(_delimiter), help="Such as ';', tab or space."
    ),
    click.option(
        "--encoding", metavar="NAME", callback=parsed_by(_encoding), help="If not UTF-8, as in cp1252."
    ),
    click.option("--sheet", metavar="NAME", help="Which sheet of a workbook."),
)

table_reading = together(
    matrix_reading,
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd", "none"]),
        help="For dates such as 01/02/2024, if the file does not settle it. "
        "With none, numbers such as 20240201 are no dates.",
    ),
    click.option(
        "--first-year",
        type=click.IntRange(1000, 9000),
        metavar="YEAR",
        help="Years of two digits lie in the hundred from this one.",
    ),
)

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Work on the Dask cluster at this address.")

results = together(
    click.option("-o", "--output", type=OUTPUT, help="Save the model here, as in model.bt."),
    click.option(
        "--report",
        type=OUTPUT,
        is_flag=False,
        flag_value=".html",
        metavar="[PAGE.html]",
        help="Write a report; by default it is named after the model.",
    ),
    click.option(
        "--holdout",
        type=FRACTION,
        metavar="FRACTION",
        help="First test on this share of the data, as in 0.2. The saved model is then fitted to all of it.",
    ),
)

fitting = together(
    click.option("--ranks", metavar="auto|N|N,N", callback=parsed_by(_ranks), help="[default: auto]"),
    click.option("--max-rank", type=click.IntRange(1), metavar="N", help="A cap on automatic ranks."),
    click.option(
        "--tol", type=click.FloatRange(0), metavar="X", help="Stop when a sweep gains less than this."
    ),
    click.option("--max-iter", type=click.IntRange(1), metavar="N", help="The most sweeps."),
    click.option(
        "--seed",
        "--random-state",
        "random_state",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="[default: 0]",
    ),
    click.option("--progress/--no-progress", default=None, help="[default: for long work in a terminal]"),
    scheduler,
)
