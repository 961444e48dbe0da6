import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

from bayestensor.files.arrays import read as arrays
from bayestensor.files.arrays import stored
from bayestensor.files.arrays.read import read_array
from bayestensor.files.arrays.write import write_arrays
from bayestensor.files.formats import FileError

CUBE = np.random.default_rng(0).normal(size=(4, 5, 6))
LABELLED = xr.DataArray(
    CUBE,
    {"site": list("abcd"), "nm": ("nm", np.arange(250.0, 256), {"units": "nm"})},
    ("site", "run", "nm"),
    name="X",
    attrs={"units": "V"},
)
STREAMED = [".npy", ".nc", ".h5", ".zarr"]


def save_matlab_73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(values).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("suffix", [*STREAMED, ".npz", ".mat", ".NPY"])
@pytest.mark.parametrize("array", [CUBE, LABELLED], ids=["plain", "labelled"])
def test_what_is_written_is_read_back(tmp_path, suffix, array):
    write_arrays({"X": array}, tmp_path / f"a{suffix}")
    values = read_array(tmp_path / f"a{suffix}").values
    np.testing.assert_array_equal(values, CUBE)
    if array is LABELLED and suffix in (".nc", ".zarr"):
        xr.testing.assert_identical(values, LABELLED)
    elif array is LABELLED and suffix.lower() != ".npy":
        np.testing.assert_array_equal(values["nm"], LABELLED["nm"])


@pytest.mark.parametrize("suffix", STREAMED)
def test_large_arrays_are_streamed_both_ways(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "STREAM_BYTES", 100)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 8 * 30)
    write_arrays({"X": LABELLED.chunk(site=1, run=3)}, tmp_path / f"a{suffix}")
    values = read_array(tmp_path / f"a{suffix}").values
    assert len(values.chunks[0]) == 4
    np.testing.assert_array_equal(values, CUBE)


@pytest.mark.parametrize("stream", [False, True])
def test_matlab_73_has_its_axes_the_right_way_round(tmp_path, monkeypatch, stream):
    monkeypatch.setattr(stored, "BLOCK_BYTES", 8 * 30)
    save_matlab_73(tmp_path / "a.mat", X=CUBE, EmAx=np.arange(5.0))
    values = read_array(tmp_path / "a.mat", stream=stream).values
    np.testing.assert_array_equal(values, CUBE)
    assert values.dims == ("dim_0", "EmAx", "dim_2")


def test_a_pls_toolbox_dataset_brings_its_labels(tmp_path):
    def cells(*first_column):
        table = np.empty((3, 2), dtype=object)
        for row, cell in enumerate(first_column):
            table[row, 0], table[row, 1] = np.array(cell), np.array([])
        return table

    fields = {
        "data": CUBE,
        "title": cells("Sample", "Emission", ""),
        "label": cells(list("abcd"), [], []),
        "axisscale": cells([], np.arange(300, 305), []),
        "include": cells([1, 3], [1, 2, 3, 4, 5], []),
    }
    record = np.array([[tuple(fields.values())]], dtype=[(name, object) for name in fields])
    scipy.io.savemat(tmp_path / "a.mat", {"EEM": scipy.io.matlab.MatlabObject(record, "dataset")})
    whole = read_array(tmp_path / "a.mat")
    assert whole.values.dims == ("Sample", "Emission", "dim_2")
    assert whole.values["Emission"][0] == 300
    assert "--included-only" in whole.notes[0]
    part = read_array(tmp_path / "a.mat", included_only=True).values
    np.testing.assert_array_equal(part, CUBE[[0, 2]])
    assert part["Sample"].values.tolist() == ["a", "c"]


def test_the_only_array_of_three_modes_is_chosen(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"y": CUBE[0], "run": {"signal": CUBE}, "note": "text"})
    assert read_array(tmp_path / "a.mat").name == "run.signal"
    assert read_array(tmp_path / "a.mat", "Y").values.shape == (5, 6)
    np.savez(tmp_path / "b.npz", u=CUBE, v=CUBE[:2])
    with pytest.raises(FileError, match=r"u \(4×5×6\), v \(2×5×6\).*--variable u"):
        read_array(tmp_path / "b.npz")


def test_groups_and_packing(tmp_path):
    packed = np.array([[[1, 2], [-1, 4]], [[5, 6], [7, 8]]], dtype=np.int16)
    expected = np.where(packed < 0, np.nan, packed / 2 + 10)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["deep/t"] = packed
        file["deep/t"].attrs.update(_FillValue=-1, scale_factor=0.5, add_offset=10.0)
    encoding = {"t": {"dtype": "int16", "_FillValue": -1, "scale_factor": 0.5, "add_offset": 10.0}}
    xr.DataArray(expected, name="t").to_netcdf(tmp_path / "a.nc", group="deep", encoding=encoding)
    zarr.open_group(tmp_path / "a.zarr").create_array("deep/t", shape=(2, 2, 2), dtype="f8")[...] = expected
    for name in ("a.h5", "a.nc", "a.zarr"):
        np.testing.assert_array_equal(read_array(tmp_path / name, "t").values, expected)


@pytest.mark.parametrize("stream", [False, True])
def test_a_rare_missing_value_code_is_noticed(tmp_path, stream):
    array = np.random.default_rng(0).normal(size=(80, 80, 80)).astype(np.float32)
    array[3, 4, 5] = array[70, 1, 2] = -999.9
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(FileError, match=r"--missing=-999\.9;"):
        read_array(tmp_path / "a.npy", stream=stream)
    assert np.isnan(read_array(tmp_path / "a.npy", missing=["-999.9"], stream=stream).values).sum() == 2


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_never_loaded(tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(FileError, match="pickled"):
        read_array(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_absurd_sizes_are_refused(tmp_path):
    shape = (10**6,) * 3
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", shape, "f4", chunks=(10, 10, 10))
    zarr.create_array(tmp_path / "a.zarr", shape=shape, dtype="f4")
    for name in ("a.npy", "a.h5", "a.zarr"):
        with pytest.raises(FileError, match="declares"):
            read_array(tmp_path / name)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".nc", ".cdf"])
def test_truncated_files_are_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    if suffix == ".cdf":
        LABELLED.to_netcdf(path, format="NETCDF3_CLASSIC")
    else:
        write_arrays({"X": CUBE}, path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(FileError, match="truncated"):
        read_array(path)


def test_a_folder_that_is_no_zarr_store_is_not_replaced(tmp_path):
    write_arrays({"X": CUBE}, tmp_path / "a.zarr")
    write_arrays({"X": 2 * CUBE}, tmp_path / "a.zarr")
    np.testing.assert_array_equal(zarr.open(tmp_path / "a.zarr")[...], 2 * CUBE)
    (tmp_path / "b.zarr" / "thesis").mkdir(parents=True)
    with pytest.raises(FileError, match="other contents"):
        write_arrays({"X": CUBE}, tmp_path / "b.zarr")
