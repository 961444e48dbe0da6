"""Which name means which format, and what a damaged file of any of them raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NETCDF = (".nc", ".nc4", ".cdf")
HDF5 = (".h5", ".hdf5", ".hdf")
ARRAYS = (".npy", ".npz", ".mat", *NETCDF, *HDF5, ".zarr")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat")


class FileError(ValueError):
    """A file cannot be read as it stands. The message names the cause and the remedy."""


def suffix(path: Path) -> str:
    return path.suffix.lower()


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """Name the file in whatever its library raises, which for a damaged file may be any exception."""
    try:
        yield
    except (FileError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:
        raise FileError(f"{path} cannot be read as {kind}; is it truncated or damaged? ({error})") from error


def listing(items: list[str], limit: int = 40) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
