"""The commands and their flags. Each hands over to `run` in the module of its name under `actions`."""

from importlib import import_module
from typing import Any

import click

from bayestensor import __version__
from bayestensor.cli import options
from bayestensor.cli.options import FRACTION, MODEL, OUTPUT, POSITIVE, parsed_by
from bayestensor.cli.printing import warnings_as_notes


def _run(command: str, as_json: bool, **flags: Any) -> None:
    """Flags that were not given are left out, so that each default stands in one place: where it is used."""
    given = {name: value for name, value in flags.items() if value is not None}
    with warnings_as_notes() as warned:
        outcome = import_module(f"bayestensor.cli.actions.{command}").run(**given)
    outcome.notes = outcome.notes + warned
    outcome.print(as_json)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def bayestensor() -> None:
    """Compact models of noisy multi-way data, with an error bar on every value and nothing to tune.

    \b
    Examples:
      bayestensor demo
      bayestensor decompose spectra.mat -o spectra.bt --report
      bayestensor fit air.csv --target pm25 --modes temperature,pressure,date -o air.bt
      bayestensor predict air.bt new.csv -o out.csv
    """


@bayestensor.command()
@click.option("-o", "--output", "--report", type=OUTPUT, help="The report. [default: bayestensor-demo.html]")
@options.as_json
def demo(**flags: Any) -> None:
    """Fit models to four kinds of made-up data, beside the truth.

    \b
    Example:
      bayestensor demo
    """
    _run("demo", **flags)


@bayestensor.command()
@options.files(required=True)
@options.results
@options.array_reading
@options.matrix_reading
@click.option(
    "--form",
    type=click.Choice(["train", "cp"]),
    help="train denoises and compresses; cp finds components, such as pure spectra. [default: train]",
)
@click.option(
    "--nonnegative",
    metavar="auto|all|none|AXES",
    callback=parsed_by(options.nonnegative),
    help="For cp: the axes whose loadings cannot be negative. [default: all, if the data is not negative]",
)
@click.option("--sample-axis", metavar="AXIS", help="For cp: the axis of the samples. [default: the first]")
@click.option(
    "--order",
    metavar="auto|given|AXES",
    callback=parsed_by(options.order),
    help="The axes along the chain, by number or name. [default: auto if the ranks are]",
)
@click.option(
    "--noise",
    type=click.Choice(["auto", "uniform"]),
    help="Levels and outliers where the data shows them, or one level for all. [default: auto]",
)
@click.option("--noise-std", type=POSITIVE, metavar="X", help="A known noise level.")
@click.option(
    "--noise-ratio",
    type=FRACTION,
    metavar="X",
    help="The same as a fraction of the data's norm, as in 0.01: the way to compress noise-free data.",
)
@click.option("--inference", type=click.Choice(["variational", "gibbs"]), help="[default: variational]")
@click.option(
    "--chains", "n_chains", type=click.IntRange(1), metavar="N", help="Chains of the Gibbs sampler."
)
@click.option("--draws", "n_draws", type=click.IntRange(1), metavar="N", help="Draws that each chain keeps.")
@click.option("--init", metavar="spectral|random|MODEL", help="The start. [default: spectral]")
@options.fitting
@options.as_json
def decompose(**flags: Any) -> None:
    """Fit a tensor train to an array, or find its components.

    FILES are one file of .npy, .npz, .mat, NetCDF, HDF5 or Zarr, or a folder or list of files with a matrix
    for each sample, also as text or spreadsheets. NaN marks a missing cell. A large file is streamed.

    \b
    Examples:
      bayestensor decompose claus.mat -o amino.bt --report
      bayestensor decompose eems/ --form cp -o eems.bt --report
      bayestensor decompose winds.nc --variable u --noise-ratio 0.01 -o u.bt
    """
    _run("decompose", **flags)


@bayestensor.command()
@options.files(required=True)
@click.option(
    "--target",
    required=True,
    metavar="COLUMNS",
    help="The measured quantity, or several, as in a,b,c. Values like <0.5 and >100 are read as censored.",
)
@click.option(
    "--modes",
    multiple=True,
    metavar="COLUMNS",
    callback=parsed_by(options.names),
    help="The columns that it depends on. Join the parts of a date with +, as in Date+Time or "
    "time=year+month+day+hour. [default: all the others]",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="COLUMNS",
    callback=parsed_by(options.names),
    help="In place of --modes: the columns to leave out, such as identifiers and comments.",
)
@options.results
@click.option(
    "--holdout-by",
    metavar="COLUMN",
    help="Test on whole groups of any column, such as stations, or on the end of a column of dates. "
    "Their share is --holdout, by default 0.2.",
)
@click.option(
    "--field/--no-field",
    default=None,
    help="A local field for what neighbouring readings share. [default: where it predicts better]",
)
@click.option(
    "--form",
    type=click.Choice(["auto", "tucker", "cp", "train"]),
    help="auto takes tucker, unless --ranks is open and more than five columns matter. [default: auto]",
)
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    metavar="[COLUMN=]KERNEL",
    help="categorical, or a sum of matern[:NU[:LENGTHSCALE]], periodic:PERIOD[:LENGTHSCALE], "
    "trend[:LENGTHSCALE] and cycle:PERIOD[:LENGTHSCALE[:HARMONICS]], as in date=matern+trend+cycle:7d; "
    "repeat for several. lon,lat=matern joins columns into a place. [default: learned]",
)
@click.option(
    "--likelihood",
    multiple=True,
    metavar="[TARGET=]KIND",
    callback=parsed_by(options.likelihoods),
    help="What kind of values the target has: gaussian, positive, count, binary or angle. [default: auto]",
)
@click.option(
    "--categorical",
    multiple=True,
    metavar="COLUMNS",
    callback=parsed_by(options.names),
    help="Columns that hold labels, even if those look like numbers.",
)
@click.option(
    "--noise-by",
    metavar="auto|none|COLUMN",
    help="A mode along which the noise level varies. [default: auto]",
)
@click.option(
    "--keep-outliers", is_flag=True, default=None, help="Fit even readings far from all that are near them."
)
@click.option("--weights", metavar="COLUMN", help="A weight of 2 counts a row twice.")
@click.option(
    "--order",
    metavar="auto|given|COLUMNS",
    callback=parsed_by(options.order),
    help="The columns along the chain, in the train form.",
)
@options.fitting
@options.table_reading
@options.as_json
def fit(**flags: Any) -> None:
    """Fit a functional model to a table of readings.

    FILES are CSV or other delimited text, spreadsheets, Parquet, or folders of them. A missing coordinate
    is averaged over; rows without a target are skipped. Both are counted.

    \b
    Examples:
      bayestensor fit air.csv --target pm25 --modes temperature,date --holdout 0.2 -o air.bt
      bayestensor fit hourly/*.csv --target PM2.5 --modes station,year+month+day+hour --report
    """
    _run("fit", **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@options.files(required=False)
@click.option(
    "-o",
    "--output",
    type=OUTPUT,
    help=".csv, .tsv, .xlsx, .parquet; for a grid also .nc, .h5, .zarr, .npz, .mat. [default: print CSV]",
)
@click.option(
    "--grid",
    multiple=True,
    metavar="SPEC",
    help="Predict on a regular grid: COLUMN=LOW:HIGH:COUNT or COLUMN=VALUE,VALUE; repeat for several. "
    "Other columns span their data in 50 steps, or in N with --grid N.",
)
@click.option("--level", type=FRACTION, metavar="P", help="The probability of the interval. [default: 0.9]")
@click.option(
    "--signal", is_flag=True, help="Error bars of the signal, without the noise of a new measurement."
)
@click.option(
    "--quantile",
    "quantiles",
    multiple=True,
    metavar="P,P",
    callback=parsed_by(options.probabilities),
    help="Add the value that a new measurement stays below with this probability.",
)
@click.option(
    "--exceedance",
    "thresholds",
    multiple=True,
    metavar="[TARGET=]LIMIT",
    callback=parsed_by(options.thresholds),
    help="Add the probability that a new measurement lies above this limit; repeat for several.",
)
@click.option(
    "--aggregate",
    multiple=True,
    metavar="all|COLUMNS",
    callback=parsed_by(options.names),
    help="Write the mean of the measurements over each group of rows instead. A date can go by its hour, "
    "day, week, month, quarter or year, as in station,date:month.",
)
@click.option("--weights", metavar="COLUMN", help="Each row's weight in an aggregate.")
@options.table_reading
@options.as_json
def predict(**flags: Any) -> None:
    """Predict at new rows or on a grid, with error bars.

    The output has the input's columns, then TARGET_mean, _std, _lower and _upper. FILES are read as the
    model's own table was. For an array's model they have a column for each axis.

    \b
    Examples:
      bayestensor predict air.bt new.csv -o out.csv
      bayestensor predict air.bt --grid temperature=-10:30:41 --grid pressure=1010 -o map.nc
    """
    _run("predict", with_rows=flags["as_json"], **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@click.option("-o", "--output", type=OUTPUT, required=True, help=".npy, .npz, .mat, .nc, .h5 or .zarr.")
@click.option("--std", "std_output", type=OUTPUT, help="Write each cell's standard deviation here.")
@click.option("--include-noise", is_flag=True, help="Make that the spread of a new measurement.")
@click.option(
    "--leave-empty", is_flag=True, help="Write NaN in fibres that were never observed, such as land."
)
@options.as_json
def reconstruct(**flags: Any) -> None:
    """Write the denoised array of a model from `decompose`.

    \b
    Example:
      bayestensor reconstruct amino.bt -o clean.npy --std error.npy
    """
    _run("reconstruct", **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@click.option(
    "-o",
    "--output",
    type=OUTPUT,
    help=".xlsx, a sheet for each axis; or one long table as .csv, .tsv or .parquet. [default: print CSV]",
)
@click.option("--level", type=FRACTION, metavar="P", help="Of the long table's intervals. [default: 0.9]")
@options.as_json
def components(**flags: Any) -> None:
    """Write the loadings of a model of --form cp, with their labels and error bars.

    \b
    Example:
      bayestensor components amino.bt -o loadings.xlsx
    """
    _run("components", with_rows=flags["as_json"], **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@options.files(required=True)
@click.option("--known", type=MODEL, required=True, metavar="TABLE", help="The standards' concentrations.")
@click.option(
    "--analytes", required=True, metavar="COLUMNS", help="The columns of that table which hold them."
)
@click.option(
    "--label", metavar="COLUMN", help="Its column of sample names. [default: named like their axis]"
)
@click.option("-o", "--output", type=OUTPUT, help=".csv, .tsv, .xlsx or .parquet. [default: print CSV]")
@click.option("--level", type=FRACTION, metavar="P", help="The probability of the interval. [default: 0.9]")
@options.array_reading
@options.matrix_reading
@options.as_json
def quantify(**flags: Any) -> None:
    """Concentrations in the samples of FILES, from those known for some of the fitted ones.

    \b
    Example:
      bayestensor quantify eems.bt new/ --known standards.csv --analytes tryptophan,tyrosine -o amounts.csv
    """
    _run("quantify", with_rows=flags["as_json"], **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@options.as_json
def info(**flags: Any) -> None:
    """Describe a saved model.

    \b
    Example:
      bayestensor info amino.bt --json
    """
    _run("info", **flags)


@bayestensor.command()
@click.argument("model_file", metavar="MODEL", type=MODEL)
@options.files(required=False)
@click.option("-o", "--output", type=OUTPUT, help="The page. [default: named after the model]")
@options.array_reading
@options.table_reading
@options.as_json
def report(**flags: Any) -> None:
    """Write an HTML page on a saved model.

    A model's file holds no measurements. Name the data as FILES to see it beside the model.

    \b
    Example:
      bayestensor report amino.bt claus.mat -o amino.html
    """
    _run("report", **flags)
