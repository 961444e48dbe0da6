"""Checks on where results will go, made before any long work."""

import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from bayestensor.files import formats
from bayestensor.files.arrays.write import check_array_output
from bayestensor.files.formats import suffix
from bayestensor.foundations.storage.atomic import check_writable
from bayestensor.foundations.storage.parquet import parquet_files

PAGES = (".html", ".htm")
_END_BYTES = 1 << 16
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


def source_name(paths: Sequence[Path]) -> str:
    return paths[0].resolve().name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def source_notes(paths: Sequence[Path], files: Sequence[Path]) -> dict[str, Any]:
    """What a model remembers of the `paths` that the user named, which stand for these `files`."""
    parts = [
        part for file in files if not formats.is_zarr(file) for part in parquet_files(file) if part != file
    ]
    return {"source": source_name(paths), "fingerprints": sorted(set(map(_fingerprint, [*files, *parts])))}


def spare_source(path: Path, model: Any, model_file: Path) -> None:
    """Refuse to write over the data that the model was fitted to, wherever that lies now."""
    if not (path.is_file() or path.is_dir()):
        return
    known, target = model.notes.get("fingerprints"), path.resolve()
    # Data that has been edited since the fit is known by its name, beside the model.
    is_namesake = target.name == re.sub(r" and \d+ more$", "", model.notes.get("source", ""))
    is_beside = known is None or target.parent == model_file.resolve().parent
    if (is_namesake and is_beside) or _fingerprint(path) in (known or ()):
        raise ValueError(
            f"writing {path} would overwrite the data that {model_file} was fitted to; choose another name"
        )


def _fingerprint(path: Path) -> str:
    """From the size and the two ends of a file, or of a folder's largest one, so that it costs no time."""
    files = sorted(file for file in [path, *path.rglob("*")] if file.is_file())
    sizes = [file.stat().st_size for file in files]
    digest = hashlib.sha256(str(sizes).encode())
    if files:
        with files[sizes.index(max(sizes))].open("rb") as file:
            digest.update(file.read(_END_BYTES))
            file.seek(max(max(sizes) - _END_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def _overlap(path: Path, source: Path) -> bool:
    target, source = path.resolve(), source.resolve()
    if not target.exists() or not source.exists():
        return target == source
    if target.samefile(source) or source.is_relative_to(target):
        return True
    # A model or a report may be kept, and replaced, in the folder of its data.
    return target.is_relative_to(source) and (suffix(source) == ".zarr" or suffix(target) in _DATA)
