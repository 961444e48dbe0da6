"""Putting words and figures on the page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jinja2
import numpy as np

import bayestensor
from bayestensor.estimators.assessment import Assessment, assess, measurements, noted_assessment
from bayestensor.estimators.description import by_target, quantity_of, summary
from bayestensor.foundations.storage.atomic import atomic_path
from bayestensor.report import figures, wording


@dataclass(frozen=True)
class Study:
    """A fitted model to report on, with its data where that is at hand: an array `X`, or rows `X, y`."""

    model: Any
    X: Any = None
    y: Any = None
    heading: str = ""
    remarks: Sequence[str] = field(default_factory=list)
    """Sentences to add to what was found."""


def write_report(path: str | os.PathLike[str], title: str, *studies: Study) -> None:
    """Write the page. It has no script, and asks nothing of the network."""
    loader = jinja2.PackageLoader("bayestensor.report", "")
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")
    contents = [_content(own) for study in studies for own in _by_target(study)]
    page = template.render(title=title, version=bayestensor.__version__, studies=contents)
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _by_target(study: Study) -> list[Study]:
    models = by_target(study.model)
    if len(models) == 1:
        return [study]
    studies = []
    for number, model in enumerate(models):
        y = None if study.y is None else np.asarray(study.y, float)[:, number]
        data = {"X": None, "y": None} if y is None or np.isnan(y).all() else {"y": y}
        studies.append(replace(study, model=model, heading=quantity_of(model)[0], **data))
    return studies


def _content(study: Study) -> dict[str, Any]:
    model = study.model
    assessment = _assessment(study)
    return {
        "heading": study.heading,
        "model": type(model).__name__,
        "summary": summary(model),
        "notes": model.notes.get("remarks", []),
        "sections": [
            ("What was found", [*wording.found(model), *study.remarks], figures.of_findings(model, study.X)),
            (
                "How well it fits",
                wording.fit(model, assessment),
                figures.of_fit(model, study.X, study.y, assessment),
            ),
            ("How far to trust it", wording.trust(model, assessment), figures.of_search(model, study.X)),
        ],
    }


def _assessment(study: Study) -> Assessment | None:
    if (noted := noted_assessment(study.model)) or study.X is None:
        return noted
    return assess(study.model, *measurements(study.model, study.X, study.y), held_out=False)
