"""Tables as agencies, loggers and laboratories write them."""

import gzip
import re
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bayestensor.cli.commands import fit
from bayestensor.files.formats import FileError
from bayestensor.files.tables import partitions
from bayestensor.files.tables.read import read_like, read_table
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.rows import Rows

LEVELS = (15 + 4 * np.sin(np.arange(24))).round(1).tolist()
HOURS = pd.date_range("2023-01-31 12:00", periods=24, freq="h")


@pytest.fixture
def saved(tmp_path):
    def saved(*texts):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    return saved


def table(header, *columns, form=None):
    form = form or ",".join(["{}"] * len(columns))
    return "\n".join([header, *(form.format(*row) for row in zip(*columns, strict=True))]) + "\n"


def following_the_advice(paths, target, modes):
    """The table as read with the flags that end the one refusal."""
    with pytest.raises(FileError) as refusal:
        read_table(paths, target, modes)
    flags = re.search(r"(?:All the flags together:|out with) (--.*)$", str(refusal.value))[1]
    given = fit.make_context("fit", [str(paths[0]), "--target", target, *shlex.split(flags)]).params
    options = TableOptions.taken_from({name: value for name, value in given.items() if value is not None})
    return read_table(paths, target, modes, options)


@pytest.mark.parametrize(
    "form",
    ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M", "%Y%m%d_%H%M%S", "%Y%m%d %H", "%Y%m%dT%H%M%SZ"],
)
def test_packed_stamps_are_times(saved, form):
    paths = saved(table("stamp,y", HOURS.strftime(form), LEVELS), table("stamp", HOURS[:1].strftime(form)))
    read = read_table(paths[:1], "y")
    assert read.frame.stamp.tolist() == HOURS.tolist()
    assert read_like(paths[1:], read.reading).frame.stamp.tolist() == [HOURS[0]]


@pytest.mark.parametrize(("form", "step"), [("%Y%m", "MS"), ("%Y%j", "5D")])
def test_packed_months_and_days_of_the_year(tmp_path, form, step):
    days = pd.date_range("2019-11-01", periods=24, freq=step)
    pd.DataFrame({"t": days.strftime(form).astype(int), "y": LEVELS}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert read_table([tmp_path / "a.xlsx"], "y").frame.t.tolist() == days.tolist()


@pytest.mark.parametrize(("form", "order"), [("%y%m%d", "ymd"), ("%d%m%Y", "dmy"), ("%m%d%y", "mdy")])
def test_other_packed_dates_are_asked_about(saved, form, order):
    days = pd.date_range("2019-11-01", periods=24, freq="5D")
    paths = saved(table("t,y", days.strftime(form), LEVELS))
    with pytest.raises(FileError, match=f"--date-order {order}.*--date-order none"):
        read_table(paths, "y")
    assert read_table(paths, "y", options=TableOptions(date_order=order)).frame.t.tolist() == days.tolist()
    assert read_table(paths, "y", options=TableOptions(date_order="none")).reading.modes[0].kind == "number"


@pytest.mark.parametrize(
    "numbers",
    [
        1_801_010_100 + 3600 * np.arange(24),
        200_001 + np.arange(24),
        2_001_100 + 10 * np.arange(24),
        101_300 + np.arange(24),
        45_000.5 + np.arange(24),
    ],
    ids=["epoch seconds", "serial numbers", "northings", "pascals", "seconds"],
)
def test_long_numbers_are_no_dates(saved, numbers):
    assert read_table(saved(table("t,y", numbers, LEVELS)), "y").frame.t.tolist() == numbers.tolist()


@pytest.mark.parametrize(
    ("form", "mode"), [("%d/%m/%y", "date"), ("%d-%b-%y", "date"), ("%y,%m,%d", "yy+month+day")]
)
def test_years_of_two_digits_stay_together(saved, form, mode):
    def read(start, **options):
        days = pd.date_range(f"{start}-01-15", periods=24, freq=pd.DateOffset(years=1))
        paths = saved(table(mode.replace("+", ",") + ",y", days.strftime(form), LEVELS))
        read = read_table(paths, "y", [mode], TableOptions(date_order="dmy", **options))
        assert read.frame.iloc[:, 0].tolist() == days.tolist()

    read(1960)
    read(1990)
    with pytest.raises(FileError, match="--first-year"):
        read(pd.Timestamp.today().year - 110)
    read(1915, first_year=1900)


def test_limits_in_a_target_are_censored_values(saved):
    paths = saved("x;y\n1;2,5\n2;<0,5\n3;> 100\n4;\n5;≤0,1\n", "x,y\n6,3.5\n")
    read = read_table(paths, "y")
    np.testing.assert_array_equal(read.frame.y, [2.5, 0.5, 100, np.nan, 0.1, 3.5])
    assert read.frame[read.reading.target.censoring].tolist() == [0, -1, 1, 0, -1, 0]
    assert read_table(paths[1:], "y").reading.target.censoring is None
    with pytest.raises(FileError, match="bias") as refusal:
        read_table(saved("x,y\n1,2\n2,ND\n3,4\n"), "y")
    assert "--" not in str(refusal.value)


def test_several_targets_keep_the_rows_that_have_one(saved, tmp_path, monkeypatch):
    paths = saved('x,a,"b, dry",c\n1,1,,3\n2,,,\n3,4,5,<6\n,1,1,1\n')
    read = read_table(paths, "a,b, dry,C")
    names = [column.name for column in read.reading.targets]
    assert (names, Rows.of(read.frame, names).frame.x.tolist()) == (["a", "b, dry", "c"], [1, 3])
    pd.read_csv(paths[0]).to_parquet(tmp_path / "a.parquet", row_group_size=2)
    monkeypatch.setattr(partitions, "PART_ROWS", 2)
    parts = partitions.parts_to_stream([tmp_path / "a.parquet"], always=True)
    _, rows = partitions.stream_table(parts, "a,c", ["x"], TableOptions(), None)
    assert rows.frame.compute().to_numpy().tolist() == [[1, 1, 3, 0], [3, 4, 6, -1]]


def test_names_with_commas_need_no_quotes(saved):
    header = '"Plot Title: pond"\n"#","Date Time, GMT-05:00","Temp, °C","Temp"'
    paths = saved(table(header, range(24), HOURS.strftime("%m/%d/%y %I:%M:%S %p"), LEVELS, LEVELS))
    frame = read_table(paths, "Temp, °C", ["Date Time", "GMT-05:00", "Temp"]).frame
    assert list(frame) == ["Date Time, GMT-05:00", "Temp", "Temp, °C"]
    assert frame.iloc[:, 0].tolist() == HOURS.tolist()


@pytest.mark.parametrize(("header", "delimiter"), [("x, y", " "), ("x,y", "\t"), ("x y", ","), ("x y", " ")])
def test_numpys_savetxt(tmp_path, header, delimiter):
    np.savetxt(tmp_path / "a.txt", np.c_[range(24), LEVELS], header=header, delimiter=delimiter)
    assert read_table([tmp_path / "a.txt"], "y", ["x"]).frame.y.tolist() == LEVELS


MARKED = [f"{level}*" if at % 7 == 3 else level for at, level in enumerate(LEVELS)]
EXPORTS = {
    "weather service": (
        table(
            "Somewhere\n   t   y   sun\n     degC  hours",
            range(24),
            MARKED,
            ["---", "9#"] * 10 + ["8  Provisional"] * 4,
            form="  {}  {}  {}",
        )
        + "Site closed\n",
        "",
    ),
    "logger": (
        table('"TOA5","Field","CR300"\n"t","y"\n"TS","Deg C"\n"","Avg"', HOURS, LEVELS, form='"{}",{}'),
        "Deg C",
    ),
    "rdb": (table("# notes\nsite\tt\ty\n15s\t20d\t14n", HOURS, LEVELS, form="0123\t{}\t{}"), ""),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_rows_under_the_header_take_one_message(saved, name):
    text, units = EXPORTS[name]
    read = following_the_advice(paths := saved(text), "y", ["t"])
    assert (read.frame.y.tolist(), read.reading.target.units) == (LEVELS, units)
    pd.testing.assert_frame_equal(read_like(paths, read.reading).frame, read.frame[["t"]])


def test_one_message_has_all_the_flags_and_they_drop_no_reading(saved):
    depths = [-200, *range(-190, 40, 10)]
    first = (
        table("site,depth,y\n,m,µg", ["M", "F"] * 12, depths, LEVELS) + "M,1,M\nF,2,?\n" + "F,3,-200\n" * 3
    )
    second = table("site,depth,y", ["M"] * 24, depths, LEVELS) + "Total,,99\n"
    frame = following_the_advice(saved(first.encode("cp1252"), second), "y", ["site", "depth"]).frame
    assert frame.dropna().y.tolist() == LEVELS * 2


def test_readings_that_need_repair_are_not_advised_away(saved):
    with pytest.raises(FileError, match="Mend them") as refusal:
        read_table(
            saved(table("site,y", ["a"] * 24, [f"{level} kg" for level in LEVELS[:9]] + LEVELS[9:])), "y"
        )
    assert "--" not in str(refusal.value)


def test_a_name_with_a_space_is_no_remark(saved):
    with pytest.raises(FileError, match="line 3 has 4 fields"):
        read_table(saved("site y x\nOslo 1 2\nNew York 3 four\nRome 2 2\n"), "y", ["site"])


def test_a_folders_compressed_files_count_once(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"x,y\n3,4\n"))
    assert read_table([tmp_path], "y").frame.y.tolist() == [2, 4]
    (tmp_path / "b.csv").write_text("x,y\n3,4\n")
    with pytest.raises(FileError, match="twice"):
        read_table([tmp_path], "y")


def test_a_folder_of_parquet_keeps_codes_units_and_late_columns(tmp_path, saved):
    spans = pd.to_timedelta([1, 2], "h")
    for station, more in {"001": {}, "01": {"late": 5.0}}.items():
        (folder := tmp_path / "parts" / f"station={station}" / "month=03").mkdir(parents=True)
        pd.DataFrame({"span": spans.as_unit("ms" if more else "s"), "y": 1.5, **more}).to_parquet(
            folder / "a.parquet"
        )
    (tmp_path / "parts" / "model.bt").write_bytes(b"PK")
    read = read_table([tmp_path / "parts"], "y")
    last = {"span": spans[1], "late": 5, "station": "01", "month": 3, "y": 1.5}
    assert (read.frame.iloc[-1].to_dict(), read.frame.station[0]) == (last, "001")
    only_span = replace(read.reading, modes=read.reading.modes[:1])
    assert read_like(saved("span\n60min\n0 days 02:00:00\n"), only_span).frame.span.tolist() == spans.tolist()
    with pytest.raises(FileError, match="not a duration"):
        read_like(saved("span\n3600\n"), only_span)
