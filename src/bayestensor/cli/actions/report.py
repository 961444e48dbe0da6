"""`bayestensor report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayestensor.cli.outputs import PAGES, check_output, source_name
from bayestensor.cli.printing import Outcome
from bayestensor.cli.queries import as_queries, exact_values, needed_reading
from bayestensor.estimators.description import is_array_model, quantity_of
from bayestensor.estimators.loading import load
from bayestensor.files.arrays.read import read_arrays
from bayestensor.files.tables.read import read_like
from bayestensor.files.tables.reading import TableOptions


def run(
    model_file: Path,
    files: Sequence[Path],
    included_only: bool,
    output: Path | None = None,
    variable: str | None = None,
    **reading_flags: Any,
) -> Outcome:
    output = output or model_file.with_suffix(".html")
    check_output(output, [model_file, *files], PAGES)
    model, options = load(model_file), TableOptions(**reading_flags)
    data: tuple[Any, ...] = ()
    if files and is_array_model(model):
        data = (array_like(model, files, variable, options, included_only),)
    elif files:
        reading = needed_reading(model)
        rows = read_like(files, reading, options, with_target=True).frame
        values = exact_values(rows, reading)
        rows = rows[values.notna().any(axis=1)]
        data = (as_queries(model, rows)[0], values.loc[rows.index].squeeze(axis=1)) if len(rows) else ()
    write_page(output, model, data, model.notes.get("source", model_file.name))
    return Outcome({"model": type(model).__name__}, written={"report": str(output)})


def array_like(
    model: Any, files: Sequence[Path], variable: str | None, options: TableOptions, included_only: bool
) -> Any:
    """The array in `files`, read as the model's own was."""
    remembered = model.notes.get("array_reading", {})
    options = replace(options, missing=(*remembered.get("missing", []), *options.missing))
    if variable is None and source_name(files) == model.notes.get("source"):
        variable = model.notes["variable"]
    return read_arrays(files, variable, options, included_only or remembered.get("included_only")).values


def write_page(path: Path, model: Any, data: tuple[Any, ...], source: str) -> None:
    # Matplotlib is slow to import, and most fits write no report.
    from bayestensor.report import Study, write_report

    # An array without a name of its own is called X.
    name = quantity_of(model)[0]
    title = source if is_array_model(model) and name == "X" else f"{name} in {source}"
    write_report(path, title, Study(model, *data))
