"""Whatever is written in a format is read back, and whatever is damaged is refused as bad input."""

import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bayestensor.files.arrays.read import read_array, read_arrays
from bayestensor.files.arrays.write import write_arrays
from bayestensor.files.formats import FileError
from bayestensor.files.tables.read import read_table
from bayestensor.files.tables.reading import TableOptions
from bayestensor.files.tables.write import write_table

REAL = TableOptions(missing=("none",), categorical=("site",), decimal=".")
LABELS = st.from_regex(r"[=@+]?[a-zé站][a-z,;\"'#]{0,4}( [a-z0-9])?", fullmatch=True).filter(
    lambda text: text != "nan"
)
MOMENTS = st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2190, 1, 1))
ROWS = st.lists(
    st.tuples(
        MOMENTS.map(lambda time: time.replace(microsecond=0)), LABELS, st.floats(-1e30, 1e30, width=64)
    ),
    min_size=1,
    max_size=6,
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
@given(rows=ROWS, zone=st.sampled_from([None, "UTC", "+05:30"]))
def test_tables(tmp_path_factory, suffix, rows, zone):
    path, plain = (
        tmp_path_factory.mktemp("table") / f"a{suffix}",
        pd.DataFrame(rows, columns=["t", "site", "y"]),
    )
    frame = plain.assign(t=plain.t.dt.tz_localize("UTC").dt.tz_convert(zone)) if zone else plain
    write_table([frame[:1], frame[1:]], path)
    table = read_table([path], "y", ["t", "site"], REAL)
    assert table.reading.modes[0].zoned == bool(zone)
    assert table.frame[["t", "site"]].to_numpy().tolist() == plain[["t", "site"]].to_numpy().tolist()
    # A sheet holds 15 digits.
    np.testing.assert_allclose(table.frame.y, plain.y, rtol=1e-14 if suffix == ".xlsx" else 0)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".nc", ".zarr"])
@settings(max_examples=10)
@given(
    cells=arrays(
        st.sampled_from(["f8", "f4", "i1", "u1"]),
        array_shapes(min_dims=3, max_dims=4, min_side=2, max_side=4),
    ),
    is_fortran=st.booleans(),
    start=MOMENTS,
)
def test_arrays(tmp_path_factory, suffix, cells, is_fortran, start):
    path, dims = tmp_path_factory.mktemp("array") / f"a{suffix}", list("tzyx")[: cells.ndim]
    coords = {"t": pd.date_range(start, periods=len(cells), freq="36h", unit="ns")}
    array = xr.DataArray(np.asfortranarray(cells) if is_fortran else cells, coords, dims, "X")
    write_arrays({"X": array}, path)
    values = read_array(path, missing=["none"]).values
    np.testing.assert_array_equal(values, cells)
    if suffix in (".nc", ".zarr"):
        xr.testing.assert_identical(values, array)


SAMPLES = {
    "a.csv": b'title\nt;site;y\n;;m\n13/02/24 10:00;"a;b";1,5\n14/02/24 11:00;c;<2\n15/02/24 12:00;c;3*\n',
    "m.csv": b"scan\nem,250,260\n320,1.5,2\n330,,4\n340,5,6\n",
}


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=60)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 80), st.integers(0, 6), st.text('",; \t\n#<.0e-', max_size=3)), max_size=4
    )
)
def test_damaged_text_is_read_or_refused(tmp_path_factory, name, edits):
    path, content = tmp_path_factory.mktemp("damaged") / name, SAMPLES[name]
    for at, length, text in edits:
        content = content[:at] + text.encode() + content[at + length :]
    path.write_bytes(content)
    with contextlib.suppress(FileError):
        if name == "m.csv":
            assert read_arrays([path]).values.size <= content.count(b",") + len(content.split())
        else:
            options = TableOptions(date_order="dmy", skip_lines={3})
            assert len(read_table([path], "y", ["t", "site"], options).frame) <= content.count(b"\n")
