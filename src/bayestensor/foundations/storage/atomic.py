"""Writing that either finishes or leaves the old file whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, folder: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` when the block ends well.

    With `folder`, the block writes a folder, and a folder that is already at `path` is replaced.
    """
    given = Path(path)
    if given.is_char_device() or given.is_fifo():
        # A device or a pipe is written to, never replaced.
        yield given
        return
    target = given.resolve()
    check_writable(given, folder=folder)
    with _naming_a_full_disk(given), _scratch_beside(target) as scratch:
        draft = Path(scratch, "draft" + given.suffix)
        yield draft
        if folder:
            _replace_folder(draft, target, aside=Path(scratch, "old"))
        else:
            _replace_file(draft, target)


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Raise now what writing to `path` would raise after the work is done."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if target.is_dir() and not folder:
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    if path.is_char_device() or path.is_fifo():
        return
    # Even a file that may be written is replaced through its folder, and only trying shows if that works.
    with _naming_a_full_disk(path):
        try:
            _scratch_beside(target).cleanup()
        except OSError as error:
            if error.errno in _FULL:
                raise
            raise PermissionError(f"cannot write {path}: its folder is read-only") from error


def _scratch_beside(target: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayestensor-")


@contextmanager
def _naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise OSError(
            error.errno,
            f"cannot write {path}: the disk is full or a limit is reached ({os.strerror(error.errno)})",
        ) from error


def _replace_file(draft: Path, target: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)


def _replace_folder(draft: Path, target: Path, aside: Path) -> None:
    # No system call swaps two folders, so the old one steps aside, and returns if the new one fails to land.
    try:
        if target.exists():
            target.rename(aside)
        draft.rename(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)
