"""`bayestensor quantify`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayestensor.cli.actions.components import with_table
from bayestensor.cli.actions.report import array_like
from bayestensor.cli.outputs import check_output, spare_source
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.description import Mode, figure, has_components, modes_of
from bayestensor.estimators.loading import load
from bayestensor.files.tables.read import read_table
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.write import TABLE_OUTPUTS

_UNLIKE = 1.5


def run(
    model_file: Path,
    files: Sequence[Path],
    known: Path,
    analytes: str,
    included_only: bool,
    with_rows: bool,
    label: str | None = None,
    output: Path | None = None,
    level: float = 0.9,
    variable: str | None = None,
    **reading_flags: Any,
) -> Outcome:
    if output:
        check_output(output, [model_file, known, *files], TABLE_OUTPUTS)
    model = load(model_file)
    if not has_components(model):
        raise ValueError(f"{model_file} holds a {type(model).__name__}; quantify needs decompose --form cp")
    if output:
        spare_source(output, model, model_file)
    samples = modes_of(model)[model.sample_axis_]
    standards = _standards(known, analytes, label or samples.name, samples, reading_flags.get("decimal"))
    array = array_like(model, files, variable, TableOptions(**reading_flags), included_only)
    mean, std = model.quantify(array, standards, samples.key)
    misfits, reach = np.asarray(model.misfit(array, samples.key)), ndtri(0.5 + level / 2) * std
    is_single = len(array.shape) < len(model.shape_)
    columns = {samples.name: [files[0].stem] if is_single else mean.index}
    parts = {"mean": mean, "std": std, "lower": mean - reach, "upper": mean + reach}
    columns |= {f"{name}_{key}": part[name].to_numpy() for name in standards for key, part in parts.items()}
    counts = {name: int(count) for name, count in standards.count().items()}
    lines = {name: f"calibrated on {count} standards" for name, count in counts.items()}
    outcome = Outcome({"n_samples": len(mean), "n_standards": counts}, {f"{len(mean)} samples": lines})
    highest = np.nanmax(model.notes.get("misfit", np.inf))
    if n_unlike := np.count_nonzero(misfits > _UNLIKE * highest):
        outcome.notes.append(
            f"{n_unlike} of the samples have a misfit well above the highest fitted, {figure(highest)}. "
            "They may hold something that the model does not know."
        )
    return with_table(
        outcome, "concentrations", pd.DataFrame(columns | {"misfit": misfits}), output, with_rows
    )


def _standards(path: Path, analytes: str, label: str, samples: Mode, decimal: str | None) -> pd.DataFrame:
    """A row for each fitted sample, in their order."""
    is_numbered = samples.values.dtype.kind in "iuf"
    options = TableOptions(decimal=decimal, categorical=() if is_numbered else (label,))
    table = read_table([path], analytes, [label], options)
    keys = table.frame[table.reading.modes[0].name]
    rows = table.frame[[target.name for target in table.reading.targets]].set_index(keys)[
        keys.notna().to_numpy()
    ]
    fitted = pd.Index(samples.values if is_numbered else samples.values.astype(str))
    rows = rows[rows.index.isin(fitted)]
    if rows.empty:
        raise ValueError(f"no row of {path} is labelled like a fitted sample, such as {figure(fitted[0])}")
    if rows.index.has_duplicates:
        raise ValueError(f"{path} has two rows for the sample {rows.index[rows.index.duplicated()][0]}")
    return rows.reindex(fitted).reset_index(drop=True)
