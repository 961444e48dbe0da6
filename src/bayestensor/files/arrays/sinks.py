"""Places for HDF5 and Zarr to write to, which raise a failure such as a full disk only once they are done.

Told of it at once, HDF5 can crash, and Zarr leaves other chunks still being written.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from zarr.storage import LocalStore


class _Failures(list[OSError]):
    @contextmanager
    def kept(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.append(error)

    @contextmanager
    def raised_at_the_end(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self:
                raise self[0]


@contextmanager
def hdf5_sink(path: Path) -> Iterator[io.FileIO]:
    failures = _Failures()

    class File(io.FileIO):
        def write(self, data: Any) -> int:
            rest = whole = memoryview(data).cast("B")
            with failures.kept():
                while rest and not failures:
                    rest = rest[super().write(rest) :]
            return len(whole)

        def truncate(self, size: int | None = None) -> int:
            with failures.kept():
                return super().truncate(size)
            return 0

    with failures.raised_at_the_end(), File(path, "w+") as file:
        yield file


class _Store(LocalStore):
    # Dask may copy a store, so the failures are kept under its folder and not in it.
    failures: ClassVar[dict[Path, _Failures]] = {}

    async def set(self, key: str, value: Any) -> None:
        failures = self.failures[self.root]
        with failures.kept():
            if not failures:
                await super().set(key, value)


@contextmanager
def zarr_sink(path: Path) -> Iterator[LocalStore]:
    failures = _Store.failures[path] = _Failures()
    try:
        with failures.raised_at_the_end():
            yield _Store(path)
    finally:
        del _Store.failures[path]
