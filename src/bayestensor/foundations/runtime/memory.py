"""The one check that an operation fits in memory, made before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

_ALWAYS_FITS = 2**27
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def require_memory(n_bytes: int, what: str, alternative: str) -> None:
    """Raise ValueError, naming `what`, its size and the `alternative`, if it exceeds this machine's memory.

    Count with `math.prod`, whose integers do not overflow.
    """
    if n_bytes <= _ALWAYS_FITS:
        return
    import psutil

    usable = min([psutil.virtual_memory().total, *_group_limits()])
    if n_bytes > usable:
        # A long train has more cells than a float can count.
        gigabytes = Decimal(int(n_bytes)) / 10**9
        raise ValueError(
            f"{what} needs {gigabytes:.3g} GB, and this machine has {usable / 1e9:.3g} GB. {alternative}"
        )


def _group_limits() -> Iterator[int]:
    """What Linux allows a container or a batch job: the limits of its control group and of those above."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 names no controllers.
        root, name = (_GROUPS / "memory", "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # Absent, or "max".
                yield int((root / folder / name).read_text())
