"""Checks on where results will go, made before any long work."""

from collections.abc import Collection, Sequence
from pathlib import Path

from bayestensor.files import formats
from bayestensor.files.arrays.write import check_array_output
from bayestensor.files.formats import suffix
from bayestensor.foundations.atomic import check_writable

PAGES = (".html", ".htm")
_DATA = (*formats.ARRAYS, *formats.WORKBOOKS, *formats.PARQUET, *formats.TEXT)


def check_output(path: Path, inputs: Sequence[Path], suffixes: Collection[str] | None) -> None:
    """Refuse a path that cannot be written, or would destroy an input. `suffixes` is None for a model."""
    for source in inputs:
        if _overlap(path, source):
            raise ValueError(f"writing {path} would overwrite {source}; choose another name")
    if suffixes is None and suffix(path) in _DATA:
        raise ValueError(f"{path} is named like data; name a model like {path.with_suffix('.bt')}")
    if suffixes is not None and suffix(path) not in suffixes and not path.is_char_device():
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    check_writable(path, folder=suffix(path) == ".zarr")
    check_array_output(path)


def check_fit_outputs(output: Path | None, report: Path | None, inputs: Sequence[Path]) -> Path | None:
    """Check both paths, and return the report's."""
    if output:
        check_output(output, inputs, None)
    if report == Path(".html"):
        report = output.with_suffix(".html") if output else Path(inputs[0].resolve().stem + ".html")
    if report:
        check_output(report, [*inputs, *([output] if output else [])], PAGES)
    return report


def _overlap(path: Path, source: Path) -> bool:
    target, source = path.resolve(), source.resolve()
    if not target.exists() or not source.exists():
        return target == source
    if target.samefile(source) or source.is_relative_to(target):
        return True
    # A model or a report may be kept, and replaced, in the folder of its data.
    return target.is_relative_to(source) and (suffix(source) == ".zarr" or suffix(target) in _DATA)
