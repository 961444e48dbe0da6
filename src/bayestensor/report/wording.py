"""The report's sentences."""

import math
from itertools import groupby, pairwise
from typing import Any

from bayestensor.estimators.assessment import Assessment
from bayestensor.estimators.description import (
    active_modes,
    carried_on,
    cell_lines,
    facts,
    figure,
    has_components,
    held_out_groups,
    is_array_model,
    listed,
    mode_name,
    quantity_of,
)
from bayestensor.report import components

_COVERAGE_TOLERANCE = 0.03
_HELD_OUT_WITH_PLACE = {
    "rows": "at known places",
    "blocks": "in gaps where neighbouring rows are missing too",
    "places": "at new places",
}
_HELD_OUT = {"rows": "on scattered rows", "blocks": _HELD_OUT_WITH_PLACE["blocks"]}
_LIKELIHOODS = {
    "gaussian": "the values scatter evenly to both sides of the prediction",
    "positive": "the values are never negative, and may scatter more where they are high",
    "count": "the values are whole numbers, and may scatter more where they are high",
    "binary": "the values are 0 or 1, and a prediction is the probability of a 1",
    "angle": "the values are directions in degrees, which wrap around",
}


def found(model: Any) -> list[str]:
    about = facts(model)
    chosen = "The data chose" if isinstance(model.ranks, str) else "You chose"
    noise = f"The rest is taken for noise, with a standard deviation of {_amount(model, model.noise_std_)}."
    noise += _cells(about) if is_array_model(model) else ""
    if has_components(model):
        return [_size_of_array(about), f"{components.structure(model)} {noise}"]
    if is_array_model(model):
        return [_size_of_array(about), f"{_structure(about)} {chosen} these ranks. {noise}"]
    used = [mode.name for mode in active_modes(model)]
    opening = (
        f"The model describes {about['target']} as a function of {listed(used)}, from "
        f"{about['n_observations']:,} rows."
    )
    opening += " It is built from a few patterns along each column, drawn below." * (len(used) > 1)
    if about["idle"]:
        opening += (
            f" Beside {'these' if len(used) > 1 else 'that'}, {listed(about['idle'])} showed no effect."
        )
    if about["place"]:
        opening += (
            f" The columns {listed(about['place'])} count as one, a place, whose patterns are maps. "
            f"The data has {about['n_places']:,} places."
        )
    field = "A local field adds what neighbouring readings share beyond these patterns. " * about["field"]
    return [opening, f"{_structure(about)} {chosen} that size. {field}{noise}", _values(about)]


def _cells(about: dict[str, Any]) -> str:
    lines, text = cell_lines(about), ""
    if "noise levels" in lines:
        text += f" That is an average: the level runs from {lines['noise levels']}."
    if "outliers" in lines:
        text += (
            f" There {'are' if about['n_outliers'] > 1 else 'is'} {lines['outliers']}, far beyond that noise."
        )
    if "never observed" in lines:
        parts = lines["never observed"].partition(";")[0]
        text += f" Nothing was measured in {parts}, whose values follow from the rest."
    return text


def _values(about: dict[str, Any]) -> str:
    text = f"The likelihood is {about['likelihood']}: {_LIKELIHOODS[about['likelihood']]}."
    if about["n_censored"]:
        text += f" {about['n_censored']:,} readings are known only to lie below or above a limit."
    if about["n_incomplete"]:
        text += f" {about['n_incomplete']:,} rows lack a coordinate, which is averaged over."
    return text


def fit(model: Any, assessment: Assessment | None) -> list[str]:
    if not is_array_model(model) and model.held_out_rmse_:
        if assessment is None or not assessment.held_out:
            return [_own_checks(model) + _against_the_mean(model, assessment)]
        return [_tested(model, assessment), *([_own_checks(model)] if model.place_ else [])]
    if assessment is None:
        return ["The model's file holds no comparison with data. Name the data after the model to get one."]
    return [_tested(model, assessment)]


def _own_checks(model: Any) -> str:
    kinds, errors = _HELD_OUT_WITH_PLACE if model.place_ else _HELD_OUT, model.held_out_rmse_
    each = [f"{_amount(model, errors[kind])} {where}" for kind, where in kinds.items() if kind in errors]
    return f"On rows that the fit set aside to check itself, the root mean square error is {listed(each)}."


def _against_the_mean(model: Any, assessment: Assessment | None) -> str:
    if assessment is None:
        return ""
    return f" Always predicting the mean would be off by {_amount(model, assessment.spread)}."


def _tested(model: Any, assessment: Assessment) -> str:
    items, groups = f"{assessment.n:,} {_items(model)}", held_out_groups(model)
    tested = (
        f"On {items} that were held out of a trial fit"
        if assessment.held_out
        else f"On {items} of the fit itself"
    )
    text = (
        (f"The test held out {groups}. " if groups else "")
        + f"{tested}, the root mean square error is {_amount(model, assessment.rmse)} and the mean absolute "
        f"error {_amount(model, assessment.mae)}. Always predicting the mean would be off by "
        f"{_amount(model, assessment.spread)}"
    )
    if assessment.rmse >= assessment.spread:
        return f"{text}, so the model does no better than that."
    if not (assessment.held_out or is_array_model(model)):
        return f"{text}. The error on new rows is larger than on these."
    explained = 1 - (assessment.rmse / assessment.spread) ** 2
    share = "over 99.9%" if explained > 0.999 else f"{explained:.1%}"
    where = " at known places" if getattr(model, "place_", None) and not groups else ""
    return f"{text}, so the model accounts for {share} of the variance{where}."


def trust(model: Any, assessment: Assessment | None) -> list[str]:
    sentences = [] if assessment is None else [_coverage(model, assessment)]
    if assessment is not None and assessment.by_size:
        sentences.append(f"They hold {assessment.coverage_by_size}.")
    if assessment is None or not assessment.held_out:
        sentences.append(_untested(model))
    if has_components(model):
        sentences += components.cautions(model)
    elif is_array_model(model):
        sentences.append(
            f"The error bars take the noise to be {'of one size, and ' * model.noise_.is_uniform}"
            "independent from cell to cell. Stripes or patches in the residual show where it is not; there "
            "the true error is larger."
        )
    else:
        ranges = [
            f"{mode.name} from {figure(mode.values[0])} to {figure(mode.values[1])}"
            for mode in active_modes(model)
            if mode.is_continuous
        ]
        covered = f"The data covers {listed(ranges)}. " if ranges else ""
        sentences.append(covered + _beyond_the_data(model))
    if not model.converged_:
        sentences.append("The fit stopped before it converged; raise --max-iter.")
    return sentences


def _beyond_the_data(model: Any) -> str:
    carried = [mode.name for mode in carried_on(model)]
    if not carried:
        return "Away from the data, predictions settle to an average and error bars widen."
    others = " Along other columns they settle to an average." * (len(carried) < len(active_modes(model)))
    return (
        f"Beyond it, predictions carry on the trend or cycle along {listed(carried)}, and cannot foresee a "
        f"change that the data does not hint at.{others}"
    )


def _untested(model: Any) -> str:
    if is_array_model(model) or not model.held_out_rmse_:
        return (
            f"The model has not been tested on unseen {_items(model)}, and a model always looks better on "
            "its own data. Fit with --holdout 0.2 for such a test."
        )
    place = facts(model)["place"]
    return (
        "The rows that the fit set aside also served to choose the model and to scale its error bars. For "
        "an independent test, fit with --holdout 0.2"
        + (f", or with --holdout-by {place[0]} for one at new places." if place else ".")
    )


def _size_of_array(about: dict[str, Any]) -> str:
    cells, observed, numbers = math.prod(about["shape"]), about["n_observations"], about["n_parameters"]
    ratio = f", {observed // numbers:,} times fewer" if observed >= 2 * numbers else ""
    gaps = f" It also fills in the {cells - observed:,} missing cells." if observed < cells else ""
    shape = " × ".join(map(str, about["shape"]))
    data = f"the {observed:,} measured cells of this {shape} array"
    return f"The model describes {data} by {numbers:,} numbers{ratio}.{gaps}"


def _structure(about: dict[str, Any]) -> str:
    names, ranks = about["modes"], about["ranks"]
    # Several targets, or an angle's cosine and sine, are one more mode.
    if len(about.get("order", ranks)) == len(names) + 1:
        names = [*names, "the target"]
    names, idle = [mode_name(about, name) for name in names], about.get("idle", ())
    if "order" in about and ranks:
        links = [names[axis] for axis in about["order"] if names[axis] not in idle]
        ranks = [rank for rank, pair in zip(ranks, pairwise(links), strict=False) if pair[0] != pair[1]]
        if not ranks:
            return "It has a single pattern."
        chain = " – ".join(name for name, _ in groupby(links))
        return (
            f"It links the modes in the chain {chain}, with rank{'s' * (len(ranks) > 1)} "
            f"{listed(list(map(str, ranks)))}. A rank counts the independent patterns that pass from one "
            "side of a link to the other."
        )
    if len(ranks) == len(names):
        by_name = dict(zip(names, ranks, strict=True))
        counts = listed([f"{rank} along {name}" for name, rank in by_name.items() if name not in idle])
        return f"The number of patterns, or rank, is {counts}."
    return f"It is a sum of {max(ranks, default=1)} terms, each a product of one pattern per column."


def _coverage(model: Any, assessment: Assessment) -> str:
    chance = 2 * math.sqrt(0.9 * 0.1 / assessment.n)
    tolerance = max(_COVERAGE_TOLERANCE, chance)
    has_field = getattr(model, "field_", None) is not None
    if has_field and not assessment.held_out and assessment.coverage >= 0.9 - tolerance:
        verdict = (
            "The field passes close to the rows that it was fitted to, so a high share says nothing of new "
            "rows; only a low one would show a fault."
        )
    elif abs(assessment.coverage - 0.9) <= tolerance:
        verdict = "That agrees with what they claim."
    elif assessment.coverage > 0.9 and assessment.held_out:
        verdict = "For most of the data the error bars are on the cautious side."
    elif assessment.coverage > 0.9:
        verdict = "More than 90% is usual there, since the fit has been drawn towards them."
    else:
        verdict = "That is too few: the error bars are too small for this data."
    widest = assessment.coverages[assessment.levels.index(0.99)]
    if assessment.coverage >= 0.9 - _COVERAGE_TOLERANCE and widest < 0.98 - 2 * math.sqrt(
        0.01 / assessment.n
    ):
        verdict += (
            f" But large errors are more common than the model expects: its 99% intervals hold {widest:.1%}."
        )
    if held_out_groups(model):
        verdict += " Rows that were held out together err together, so another split may give another share."
    which = "held-out" if assessment.held_out else "fitted"
    return f"The 90% intervals hold {assessment.coverage:.1%} of the {which} {_items(model)}. {verdict}"


def _items(model: Any) -> str:
    return "cells" if is_array_model(model) else "rows"


def _amount(model: Any, value: float) -> str:
    return f"{figure(float(value))} {quantity_of(model)[1]}".strip()
