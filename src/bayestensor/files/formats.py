"""Which name means which format, and what a damaged file of any of them raises."""

import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayestensor.foundations.storage import parquet

NETCDF = (".nc", ".nc4", ".cdf")
HDF5 = (".h5", ".hdf5", ".hdf")
ARRAYS = (".npy", ".npz", ".mat", *NETCDF, *HDF5, ".zarr")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = parquet.SUFFIXES
TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class FileError(ValueError):
    """A file cannot be read as it stands. The message names the cause and the remedy."""


def suffix(path: Path) -> str:
    return path.suffix.lower()


def uncompressed(path: Path) -> Path:
    """The name that the file has once it is unpacked."""
    return path.with_suffix("") if suffix(path) in COMPRESSED else path


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in _ZARR_MARKERS)


def members(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The folder's files of these formats, compressed or not, without hidden files and its own notes."""
    files = [
        path
        for path in folder.iterdir()
        if suffix(uncompressed(path)) in suffixes
        and not path.name.lower().startswith((".", "~$", "readme", "license"))
    ]
    for path in files:
        if path != uncompressed(path) and uncompressed(path) in files:
            raise FileError(
                f"{folder} holds both {uncompressed(path).name} and {path.name}, which would count twice. "
                "Remove one, or name the files to read"
            )
    return sorted(files, key=parquet.natural_order)


def refuse_model(path: Path) -> None:
    if suffix(path) == ".bt":
        raise FileError(f"{path} is a saved model, not data. It goes to `bayestensor info` or `predict`")


def refuse_repeats(paths: Collection[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise FileError("a file is named twice, which would count its values twice")


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """Name the file in whatever its library raises, which for a damaged file may be any exception."""
    try:
        yield
    except FileError, PermissionError, FileNotFoundError:
        raise
    except Exception as error:
        raise FileError(f"{path} cannot be read as {kind}; is it truncated or damaged? ({error})") from error


def folded(name: str) -> str:
    """A name without the letter case and the spacing in which people vary."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).replace(", ", ",")


def listing(items: list[str], limit: int = 40) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
