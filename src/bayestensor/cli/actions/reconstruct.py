"""`bayestensor reconstruct`."""

import itertools
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from bayestensor.cli.outputs import check_output, spare_source
from bayestensor.cli.printing import Outcome
from bayestensor.estimators.description import is_array_model
from bayestensor.estimators.loading import load
from bayestensor.estimators.progress import progress_line
from bayestensor.files import formats
from bayestensor.files.arrays.stored import BLOCK_BYTES
from bayestensor.files.arrays.write import write_arrays


def run(
    model_file: Path, output: Path, include_noise: bool, leave_empty: bool, std_output: Path | None = None
) -> Outcome:
    check_output(output, [model_file], formats.ARRAYS)
    if std_output:
        check_output(std_output, [model_file, output], formats.ARRAYS)
    elif include_noise:
        raise ValueError("--include-noise changes the standard deviation only; ask for that with --std FILE")
    model = load(model_file)
    for path in filter(None, (output, std_output)):
        spare_source(path, model, model_file)
    if not is_array_model(model):
        raise ValueError(
            f"{model_file} models a table. For values on a grid, use `bayestensor predict --grid`"
        )

    n_bytes = 8 * math.prod(model.shape_)
    needed, free = n_bytes * (2 if std_output else 1), shutil.disk_usage(output.resolve().parent).free
    if needed > free:
        raise ValueError(
            f"the reconstruction takes {needed // 10**6:,} MB, and the disk has {free // 10**6:,} MB free. "
            "`bayestensor predict` gives chosen cells"
        )
    lazy = n_bytes > 4 * BLOCK_BYTES and find_spec("dask") is not None
    arrays = model.reconstruct(
        return_std=bool(std_output), include_noise=include_noise, leave_empty=leave_empty, lazy=lazy
    )
    mean, std = arrays if std_output else (arrays, None)

    name = str(getattr(model.labels_, "name", None) or model.notes.get("variable", "X")).rpartition("/")[2]
    shape = list(map(int, model.shape_))
    outcome = Outcome(
        {"shape": shape}, {"Reconstruction": {"array": f"{name}, {' × '.join(map(str, shape))}"}}
    )
    with _progress(output, lazy):
        write_arrays({name: mean}, output)
    outcome.written["reconstruction"] = str(output)
    if std_output:
        with _progress(std_output, lazy):
            write_arrays({f"{name}_std": std}, std_output)
        outcome.written["standard deviation"] = str(std_output)
    return outcome


@contextmanager
def _progress(path: Path, lazy: bool) -> Iterator[None]:
    if not lazy:
        yield
        return
    from dask.callbacks import Callback

    steps = itertools.count(1)
    with (
        progress_line("auto", f"Writing {path.name}") as report,
        Callback(posttask=lambda *_: report(f"step {next(steps)}")),
    ):
        yield
