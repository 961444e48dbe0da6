"""How each column was read, for the user to check: the best guard against a misread."""

from typing import Any

import pandas as pd

from bayestensor.files.formats import listing
from bayestensor.files.tables.reading import Column, Reading

_LABELS_SHOWN = 4
_KINDS = {"time": "time of day, in hours"}


def column_facts(frame: Any, reading: Reading) -> list[dict[str, Any]]:
    """For each mode and target of a pandas or Dask frame, plain values that JSON can hold."""
    columns = [*reading.modes, *reading.targets]
    found = [_measured(frame, column, column in reading.modes) for column in columns]
    if not isinstance(frame, pd.DataFrame):
        import dask

        (found,) = dask.compute(found)
    return [
        {"name": column.name, "kind": column.kind, "units": column.units}
        | {key: _plain(key, value) for key, value in facts.items()}
        for column, facts in zip(columns, found, strict=True)
    ]


def in_words(facts: dict[str, Any]) -> str:
    count = facts.get("n_distinct", facts["n_values"])
    values = f"{count:,}{' distinct' if 'n_distinct' in facts else ''} value{'s' if count != 1 else ''}"
    if facts["kind"] == "label":
        return f"label, {values}: {listing(facts['first_labels'])}{', …' if count > _LABELS_SHOWN else ''}"
    low, high = (f"{end:.10g}" if isinstance(end, float) else end for end in (facts["low"], facts["high"]))
    limits = "".join(
        f", {facts[f'n_{side}']:,} of them {side} a limit"
        for side in ("below", "above")
        if facts.get(f"n_{side}")
    )
    span = f"{low} to {high} {facts['units']}".strip()
    return f"{_KINDS.get(facts['kind'], facts['kind'])}, {span}, {values}{limits}"


def _measured(frame: Any, column: Column, is_mode: bool) -> dict[str, Any]:
    values = frame[column.name]
    facts = {"n_values": values.count()} | ({"n_distinct": values.nunique()} if is_mode else {})
    if column.kind == "label":
        return facts | {"first_labels": values.dropna().unique()}
    if column.censoring:
        sides = frame[column.censoring]
        facts |= {"n_below": (sides < 0).sum(), "n_above": (sides > 0).sum()}
    return facts | {"low": values.min(), "high": values.max()}


def _plain(key: str, value: Any) -> Any:
    if key == "first_labels":
        return [label[:30] for label in sorted(map(str, value))[:_LABELS_SHOWN]]
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00")
    return int(value) if key.startswith("n_") else float(value)
