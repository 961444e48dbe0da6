"""What `decompose` and `fit` share: the cluster, the test on held-out data, and handing over the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bayestensor.cli.actions.info import describe
from bayestensor.cli.actions.report import write_page
from bayestensor.cli.printing import Outcome, warnings_as_notes, with_flags
from bayestensor.estimators.assessment import Assessment, assess, measurements

MOST_TESTED = 100_000
_CONNECT_SECONDS = 10


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    if find_spec("distributed") is None:
        raise ValueError('--scheduler needs Dask: pip install ".[dask]"')
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}") from error
    with client:
        yield


def check_holdout(count: int, fraction: float) -> None:
    if not 0 < round(count * fraction) < count - 1:
        raise ValueError(f"--holdout {fraction} of {count} measurements leaves too few to test on or to fit")


def tested_on(trial: Any, X: Any, y: Any = None) -> Assessment:
    return assess(trial, *measurements(trial, X, y, MOST_TESTED), held_out=True)


def fit_with_remarks(model: Any, *data: Any, **options: Any) -> list[str]:
    """Fit, and return what the model warned of, which belongs in its file and its report."""
    with warnings_as_notes() as remarks:
        try:
            model.fit(*data, **options)
        except (TypeError, ValueError) as error:
            raise ValueError(with_flags(str(error))) from error
    return list(map(with_flags, remarks))


def hand_over(
    model: Any,
    data: tuple[Any, ...],
    notes: dict[str, Any],
    test: Assessment | dict[str, Assessment] | None,
    output: Path | None,
    report: Path | None,
) -> Outcome:
    """With several targets, `test` has an assessment for each."""
    if isinstance(test, dict):
        model.notes = notes | {"assessments": {name: asdict(each) for name, each in test.items()}}
    else:
        assessment = test or assess(model, *measurements(model, *data), held_out=False)
        model.notes = notes | {"assessment": asdict(assessment)}
    outcome = describe(model)
    if output:
        model.save(output)
        outcome.written["model"] = str(output)
    else:
        outcome.notes.append("The model was not saved; add -o model.bt to keep it.")
    if report:
        write_page(report, model, data, notes["source"])
        outcome.written["report"] = str(report)
    return outcome
