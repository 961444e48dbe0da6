"""`bayestensor info`, whose summary the fitting commands print too."""

from pathlib import Path
from typing import Any

from bayestensor.cli.printing import Outcome
from bayestensor.estimators.assessment import noted_assessment
from bayestensor.estimators.description import (
    by_target,
    facts,
    figure,
    held_out_groups,
    is_array_model,
    quantity_of,
    summary,
)
from bayestensor.estimators.loading import load
from bayestensor.files.tables.summary import in_words


def run(model_file: Path) -> Outcome:
    return describe(load(model_file))


def describe(model: Any) -> Outcome:
    found, lines, notes = facts(model), summary(model), model.notes
    found |= {
        key: notes[key]
        for key in ("source", "variable", "n_skipped", "columns", "holdout_by")
        if key in notes
    }
    if groups := held_out_groups(model):
        lines["tested on"] = groups
    models = by_target(model)
    for own in models:
        if (test := noted_assessment(own)) is None or not test.held_out:
            continue
        name, errors = quantity_of(own)[0], {"rmse": test.rmse, "mae": test.mae}
        holdout: dict[str, Any] = {"n": test.n, **errors, "level": 0.9, "coverage": test.coverage}
        found["holdout"] = holdout if len(models) == 1 else found.get("holdout", {}) | {name: holdout}
        items, of = "cells" if is_array_model(model) else "rows", f" of {name}" * (len(models) > 1)
        lines[f"test error{of}"] = (
            f"RMSE {figure(test.rmse)}, MAE {figure(test.mae)} on {test.n:,} held-out {items} "
            f"(their std: {figure(test.spread)})"
        )
        lines[f"coverage{of}"] = f"the 90% intervals hold {test.coverage:.1%} of them"
        if test.by_size:
            holdout["coverage_by_size"], lines["by signal"] = test.by_size, test.coverage_by_size
    if is_array_model(model) and (test := noted_assessment(model)) and test.by_size and not test.held_out:
        found["coverage_by_size"] = test.by_size
        lines["coverage"] = f"of fitted cells by 90% intervals: {test.coverage_by_size}"
    heading = found["model"] + (f" of {notes['source']}" if "source" in notes else "")
    blocks = {heading: lines}
    if "columns" in notes:
        blocks["Columns, as they were read"] = {own["name"]: in_words(own) for own in notes["columns"]}
    return Outcome(found, blocks, list(notes.get("remarks", [])))
