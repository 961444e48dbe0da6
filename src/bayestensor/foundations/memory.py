"""The one check that an operation fits in memory, made before anything is allocated."""

from decimal import Decimal

_ALWAYS_FITS = 2**27


def require_memory(n_bytes: int, what: str, alternative: str) -> None:
    """Raise ValueError, naming `what`, its size and the `alternative`, if it exceeds this machine's memory.

    Count with `math.prod`, whose integers do not overflow.
    """
    if n_bytes <= _ALWAYS_FITS:
        return
    import psutil

    installed = psutil.virtual_memory().total
    if n_bytes > installed:
        # A long train has more cells than a float can count.
        gigabytes = Decimal(int(n_bytes)) / 10**9
        raise ValueError(
            f"{what} needs {gigabytes:.3g} GB, and this machine has {installed / 1e9:.3g} GB. {alternative}"
        )
