"""Print the benchmark tables as Markdown: all of them, or those named."""

import argparse
import inspect
import os
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.harness import TABLES, MissingData


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def print_table(name: str) -> None:
    title, _, method = (inspect.getdoc(TABLES[name]) or name).partition("\n\n")
    print(f"## {title.rstrip('.')}\n\n{method}\n\n`python -m benchmarks {name}`\n", flush=True)
    try:
        for number, row in enumerate(TABLES[name]()):
            if number == 0:
                print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)
    except MissingData as reason:
        print(f"Skipped: {reason}.")
    print()


def main() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().names or list(TABLES)
    if unknown := set(names) - set(TABLES):
        parser.error(f"no table {', '.join(sorted(unknown))}; choose from {', '.join(TABLES)}")
    for name in names:
        # A Dask cluster sets variables that would slow the processes of later tables.
        with mock.patch.dict(os.environ):
            print_table(name)


if __name__ == "__main__":
    main()
