"""A table saved in any usual way gives the clean table's values, or a message that names the cause."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestensor.files.formats import FileError
from bayestensor.files.tables.read import read_like, read_table
from bayestensor.files.tables.reading import Reading, TableOptions

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "date": pd.date_range("2021-03-01", periods=30, freq="3D").astype("datetime64[us]"),
        "station": RNG.choice(["North", "São Paulo", "East gate"], 30),
        "pressure": RNG.normal(1000, 20, 30).round(1),
        "pm25": RNG.normal(0, 20, 30).round(2),
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CSV.splitlines()


def lines(*parts):
    return "\n".join(parts) + "\n"


def dated(form):
    return CLEAN.to_csv(index=False, date_format=form)


def assert_clean(table):
    frame = table.frame.rename(columns=str.lower).sort_values("date", ignore_index=True)
    pd.testing.assert_frame_equal(frame.astype({"station": str}), CLEAN, check_exact=True)


@pytest.fixture
def read(tmp_path):
    def read(*texts, target="pm25", modes=("date", "station", "pressure"), **options):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(paths, target, modes, TableOptions(**options))

    return read


DIALECTS = {
    "semicolons": CLEAN.to_csv(index=False, sep=";"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ").replace("\n", "  \n  "),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands commas": CLEAN.assign(pressure=CLEAN.pressure.map("{:,}".format)).to_csv(index=False),
    "thousands spaces": CLEAN.assign(pressure=CLEAN.pressure.map("{:_}".format))
    .to_csv(index=False, sep=";")
    .replace("_", "\u00a0")
    .replace(".", ","),
    "typographic minus": CSV.replace(",-", ",−"),
    "byte-order mark": "\ufeff" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "all quoted": CLEAN.to_csv(index=False, quoting=1),
    "padding": CSV.replace(",", "  ,  "),
    "empty rows": lines("", HEADER, ",,,", *ROWS[:9], "", "   ", *ROWS[9:], ",,,", ""),
    "empty columns": lines(*(f",{line},," for line in (HEADER, *ROWS))),
    "trailing separators on the rows": lines(HEADER, *(f"{row}," for row in ROWS)),
    "title": lines("Daily pm25 by station pressure and date", "Source,EPA", "", HEADER, *ROWS),
    "header as a comment": "# " + CSV,
    "comments": lines("# by hand", HEADER, *ROWS[:4], "# recalibrated, twice", *ROWS[4:]),
    "footer": CSV + "END_DATA\n",
    "other letter case": lines(HEADER.upper(), *ROWS),
    "other column order": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "decomposed accent": CSV.replace("ã", "a\u0303", 1),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%Y"),
    "dotted dates": dated("%d.%m.%Y 00:00"),
    "month names": dated("%d %b %Y"),
    "written dates": dated("%B %d, %Y 12:00 AM"),
    "serial dates": CLEAN.assign(date=(CLEAN.date - pd.Timestamp("1899-12-30")).dt.days).to_csv(index=False),
    "packed dates": dated("%Y%m%d"),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_dialects_give_the_clean_table(read, name):
    assert_clean(read(DIALECTS[name]))


@pytest.mark.parametrize("name", ["semicolons", "decimal commas", "day first"])
def test_long_tables_are_read_alike(read, name):
    header, *rows = DIALECTS[name].splitlines()
    table = read(lines(header, *rows * 400))
    assert_clean(replace(table, frame=table.frame[-30:]))
    stray = rows[0].replace("2021", "2O21")
    with pytest.raises(FileError, match="line 12002:"):
        read(lines(header, *rows * 400, stray))


def test_a_late_decimal_in_a_column_of_integers_is_kept(read):
    assert read("x,pm25\n" + "1,2\n" * 500 + "1.5,2.5\n", modes=["x"]).frame.iloc[-1].tolist() == [1.5, 2.5]


def test_other_formats_give_the_clean_table(tmp_path):
    CLEAN.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    with pd.ExcelWriter(tmp_path / "a.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["pm25"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for name in ("a.parquet", "a.csv.gz", "a.XLSX"):
        assert_clean(read_table([tmp_path / name], "PM25"))


def test_a_folder_of_parquet_has_its_partition_column(tmp_path):
    CLEAN.to_parquet(tmp_path / "parts", partition_cols=["station"])
    table = read_table([tmp_path / "parts"], "pm25", ["date", "station", "pressure"])
    assert_clean(table)


def test_a_table_on_two_sheets_needs_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        CLEAN[:5].to_excel(book, sheet_name="Old", index=False)
        CLEAN.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(FileError, match=r"Old, New.*--sheet"):
        read_table([tmp_path / "a.xlsx"], "pm25")
    assert_clean(read_table([tmp_path / "a.xlsx"], "pm25", options=TableOptions(sheet="new")))


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    # pandas merges the cells of an index's outer level.
    CLEAN.set_index(["station", "date"]).sort_index().to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert pd.read_excel(tmp_path / "a.xlsx", header=2, engine="openpyxl").station.count() == 3
    assert_clean(read_table([tmp_path / "a.xlsx"], "pm25", list(CLEAN.columns[:3])))


def test_files_in_different_dialects_are_stacked(read):
    # The first has no day after the 12th, so the second must settle it.
    first = CLEAN[:3].to_csv(index=False, date_format="%d/%m/%Y")
    second = CLEAN[3:].iloc[:, ::-1].to_csv(index=False, date_format="%d/%m/%Y", sep=";", decimal=",")
    assert_clean(read(first, second))


def test_another_encoding_is_asked_for(read):
    with pytest.raises(FileError, match="--encoding"):
        read(CSV.encode("cp1252"))
    assert_clean(read(CSV.encode("cp1252"), encoding="cp1252"))


def test_ambiguous_dates_are_never_guessed(read):
    text = "date,pm25\n01/02/2024,1\n03/04/2024,2\n"
    with pytest.raises(FileError, match=r"line 2.*01/02/2024.*--date-order dmy.*--date-order mdy"):
        read(text, modes=["date"])
    assert read(text, modes=["date"], date_order="mdy").frame.date[0] == pd.Timestamp("2024-01-02")
    assert read(text + "13/04/2024,3\n", modes=["date"]).frame.date[0] == pd.Timestamp("2024-02-01")
    with pytest.raises(FileError, match="line"):
        read(text + "13/04/2024,3\n04/13/2024,4\n", modes=["date"])


def test_ambiguous_thousands_are_never_guessed(read):
    text = "depth;pm25\n1.250;3\n980;4\n"
    with pytest.raises(FileError, match=r"line 2.*1\.250.*--decimal"):
        read(text, modes=["depth"])
    assert read(text, modes=["depth"], decimal=",").frame.depth[0] == 1250
    assert read(text + "2.000;4,5\n", modes=["depth"]).frame.depth[0] == 1250
    assert read(text.replace(";", ","), modes=["depth"]).frame.depth[0] == 1.25


@pytest.mark.parametrize(
    ("bad_row", "message"),
    [
        ("2021-06-01,North,broken,3", r"line 12: 'broken' in column 'pressure'.*--skip-lines 12"),
        ("2021-06-01,North,1000,<LOD", r"line 12: '<LOD' in column 'pm25'.*write the limit"),
        ("2021-06-01,North,inf,3", r"line 12: 'inf'"),
        ("2021-06-31,North,1000,3", r"line 12: '2021-06-31' in column 'date'"),
        ("2021-06-01T10:00+02:00,North,1000,3", r"line 12.*time zone"),
        ("2021-06-01,NORTH,1000,3", r"line 12.*'NORTH' here and 'North' elsewhere"),
        ("2021-06-01,North,1000,3,5", r"line 12 has 5 fields"),
        ("2021-06-01,North,10", r"line 12 has 3 fields"),
        (HEADER, r"line 12: 'date'"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, bad_row, message):
    text = lines("A title", HEADER, *ROWS[:8], "", bad_row, *ROWS[8:])
    with pytest.raises(FileError, match=message):
        read(text)
    assert_clean(read(text, skip_lines={12}))


def test_an_open_quotation_mark_swallows_no_rows(read):
    with pytest.raises(FileError, match=r"line 3.*quotation mark"):
        read('x,pm25,remark\n1,2,ok\n2,3,"odd\n3,4,ok\n4,5,ok\n', modes=["x"])


def test_a_units_row_is_refused_and_then_remembered(read, tmp_path):
    text = lines(HEADER, ",,hPa,µg/m³", *ROWS)
    with pytest.raises(FileError, match=r"line 2: 'hPa'.*units.*--skip-lines 2"):
        read(text)
    table = read(text, skip_lines={2})
    assert table.reading.target.units == "µg/m³"
    assert_clean(read_like([tmp_path / "table0.csv"], table.reading, with_target=True))


def test_many_kinds_of_stray_word_make_no_labels(read):
    with pytest.raises(FileError, match="line 22: 'lost'"):
        read(lines("dose,pm25", *["1,2", "2,3"] * 10, "lost,1", "spilt,1", "?,1"), modes=["dose"])


def test_a_header_of_two_lines_loses_no_row(read):
    table = read('title\n\nx,"pm25\n(ppm)"\n1,2\n3,4\n', target="pm25 (ppm)", modes=["x"])
    assert (table.frame.x.tolist(), table.where(0)[-6:]) == ([1, 3], "line 5")


def test_a_row_of_totals_is_not_a_measurement(read):
    with pytest.raises(FileError, match=r"totals.*--skip-lines 32"):
        read(CSV + "Total,,1011,12\n", modes=["pressure"])


@pytest.mark.parametrize("form", ["{} hPa", "{}%", "hPa {}"])
def test_numbers_with_units_are_not_labels(read, form):
    text = CLEAN.assign(pressure=CLEAN.pressure.map(form.format)).to_csv(index=False)
    with pytest.raises(FileError, match=r"line 2.*--categorical pressure"):
        read(text)
    assert read(text, categorical=["pressure"]).reading.modes[2].kind == "label"


@pytest.mark.parametrize("code", [-200, -999, -9999.9, 99999, 9.96921e36])
def test_missing_value_codes_are_noticed(read, code):
    text = CLEAN.assign(pm25=CLEAN.pm25.mask(CLEAN.index % 7 == 0, code)).to_csv(index=False)
    with pytest.raises(FileError, match=r"'pm25'.*--missing=.*real, add --missing=none"):
        read(text)
    assert read(text, missing=(str(code),)).frame.pm25.isna().sum() == 5
    assert read(text, missing=("none",)).frame.pm25[0] == code


def test_a_code_is_noticed_below_a_wide_range(read):
    values = np.append(np.linspace(-40, 600, 200), [-200] * 5)
    with pytest.raises(FileError, match="--missing=-200"):
        read(pd.DataFrame({"x": range(205), "pm25": values}).to_csv(index=False), modes=["x"])


def test_a_code_can_hold_for_one_column(read):
    frame = CLEAN.assign(
        pressure=CLEAN.pressure.mask(CLEAN.index < 4, 0), pm25=CLEAN.pm25.mask(CLEAN.index == 9, 0)
    )
    with pytest.raises(FileError, match="--missing=pressure=0"):
        read(frame.to_csv(index=False))
    assert read(frame.to_csv(index=False), missing=("pressure=0",)).frame.isna().sum().tolist() == [
        0,
        0,
        4,
        0,
    ]


@pytest.mark.parametrize(
    "values",
    [
        np.repeat([-200, -100, 0, 100, 200], 6),
        np.repeat([0.1, 1, 10, 100, 1000], 6),
        np.maximum(RNG.normal(0, 5, 30), 0),
        np.minimum(RNG.lognormal(5, 1, 3000).round(), 999),
    ],
)
def test_real_extremes_are_not_codes(read, values):
    text = pd.DataFrame({"x": np.arange(len(values)), "pm25": values}).to_csv(index=False)
    np.testing.assert_array_equal(read(text, modes=["x"]).frame.pm25, values)


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("year,month,day,hour,pm25\n2004,3,13,18,1\n", "year+month+day+hour"),
        ("year,month,day,hour,pm25\n2004,3,13,18,1\n", "time=hour+day+month+year"),
        ("Jahr,Monat,Tag,Stunde,pm25\n2004,3,13,18,1\n", "Jahr+Monat+Tag+Stunde"),
        ("year,doy,hour,pm25\n2004,73,18,1\n", "year+doy+hour"),
        ("Date;Time;pm25\n13/03/2004;18:00:00;1\n", "date+time"),
        ("Date;Time;pm25\n13/03/2004;18.00.00;1\n", "date+time"),
        ("DATE,TIME,pm25\n20040313,1800,1\n", "DATE+TIME"),
        ("date,hour,pm25\n2004-03-13,18,1\n", "date+hour"),
        ("a+b,pm25\n2004-03-13T20:00+02:00,1\n", "a+b"),
        ("t,pm25\n3/13/2004 1:00 PM -05:00,1\n", "t"),
    ],
)
def test_dates_in_parts(read, text, mode):
    assert read(text, modes=[mode]).frame.iloc[0, 0] == pd.Timestamp("2004-03-13 18:00")


def test_an_impossible_date_in_parts_is_refused(read):
    with pytest.raises(FileError, match="line 3: year 2023, month 2, day 29 is not a date"):
        read("year,month,day,pm25\n2023,2,28,1\n2023,2,29,2\n", modes=["year+month+day"])


def test_new_files_are_read_as_the_first_was(read, tmp_path):
    text = "date;site;depth;pm25\n13/02/2024;07;1,5;1\n14/02/2024;08;-999;2\n"
    reading = read(text, modes=(), categorical=["site"], missing=("-999",)).reading
    (tmp_path / "new.csv").write_text("DEPTH;site;date\n1.250;07;01/02/2024\n-999;08;02/02/2024\n")
    frame = read_like([tmp_path / "new.csv"], Reading.from_notes(reading.to_notes())).frame
    assert frame.iloc[0].tolist() == [pd.Timestamp("2024-02-01"), "07", 1250]
    assert np.isnan(frame.depth[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("1,2.5\n3,4e2\n", "no header"),
        (CSV.replace("pm25", "pm2.5"), r"no column 'pm25' \(did you mean 'pm2.5'\?\)"),
        (lines(f"{HEADER},pm25", *(f"{row},1" for row in ROWS)), "2 columns named 'pm25'"),
        (CLEAN.assign(pm25="").to_csv(index=False), "none of the 30 rows"),
    ],
)
def test_unusable_tables_say_why(read, text, message):
    with pytest.raises(FileError, match=message):
        read(text)


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")]),
)
def test_any_numbers_come_back_exactly(tmp_path_factory, values, dialect):
    path = tmp_path_factory.mktemp("numbers") / "a.csv"
    pd.DataFrame({"x": 0.25, "y": values}).to_csv(path, index=False, sep=dialect[0], decimal=dialect[1])
    assert read_table([path], "y", options=TableOptions(missing=("none",))).frame.y.tolist() == values
