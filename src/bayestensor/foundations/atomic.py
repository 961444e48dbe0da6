"""Writing that either finishes or leaves the old file whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bayestensor-") as scratch:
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
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: it or its folder is read-only")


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
