"""The report's sentences on a set of components."""

from typing import Any

import numpy as np

from bayestensor.dense.cp.selection import candidates
from bayestensor.estimators.description import figure, listed, modes_of

_OBJECTIONS = {
    candidates.UNSUPPORTED: "adds nothing that stands out of the noise",
    candidates.SPLIT: "only splits one of these in two",
    candidates.IRREPRODUCIBLE: "comes out differently in two halves of the samples",
    candidates.ISOLATED: "passes only after two smaller models have failed",
    candidates.INCONSISTENT: "fails the test of core consistency",
}


def structure(model: Any) -> str:
    modes, (rank,) = modes_of(model), model.ranks_
    text = (
        f"It is a sum of {rank} component{'s' * (rank > 1)}, each a product of one profile along each axis."
    )
    if constrained := [modes[axis].name for axis in model.nonnegative_]:
        where = "every axis" if len(constrained) == len(modes) else listed(constrained)
        text += f" The profiles along {where} cannot be negative."
    if not isinstance(model.ranks, str):
        return f"{text} You chose their number."
    following = model.candidates_.query("rank == @rank + 1")["objection"].tolist()
    reason = f": one more {_OBJECTIONS[following[0]]}" if following else ""
    return f"{text} The data chose their number{reason}."


def cautions(model: Any) -> list[str]:
    if model.noise == "uniform":
        sentences = [
            "The noise was declared uniform, so that the error bars take it to be of one size and "
            "independent from cell to cell. On real data they are then too small."
        ]
    else:
        sentences = [
            "The bands allow for samples and bands of the other axes that deviate from the model as a whole. "
            "They cannot show an error that all samples share, such as an uncorrected instrument response."
        ]
    table = model.candidates_
    for objection in table.loc[table["chosen"] & (table["objection"] != ""), "objection"]:
        sentences.append(f"This number of components may be too high: the last {_OBJECTIONS[objection]}.")
    samples, leverages = modes_of(model)[model.sample_axis_], np.asarray(model.leverage(model.sample_axis_))
    high = [number for number in np.argsort(-leverages) if leverages[number] > 2 * leverages.mean()]
    if high:
        names = [figure(samples.values[number]) for number in high[:8]] + ["others"] * (len(high) > 8)
        sentences.append(
            f"Along {samples.name}, {listed(names)} {'have' if len(high) > 1 else 'has'} over twice the mean "
            "leverage. If such a sample has a high misfit too, fit again without it."
        )
    return sentences
