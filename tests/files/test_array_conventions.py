"""What NetCDF, HDF5, Zarr and MATLAB files declare about their arrays is honoured."""

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import bayestensor as bt
from bayestensor.files.arrays.read import read_array
from bayestensor.files.formats import FileError

NAN = np.nan
CUBE = np.random.default_rng(0).normal(size=(4, 5, 6))
i2, f4 = np.int16, np.float32


def save(path, stored, attrs):
    """The same stored values and attributes in the format that `path` names."""
    stored, attrs = np.reshape(stored, (1, 1, -1)), dict(attrs)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["t"] = stored
            file["t"].attrs.update(attrs)
    elif path.suffix == ".zarr":
        plain = {key: np.asarray(value).tolist() for key, value in attrs.items()}
        zarr.create_array(path, data=stored, attributes=plain)
    else:
        with netCDF4.Dataset(path, "w") as file:
            dims = [file.createDimension(*dim).name for dim in zip("xyz", stored.shape, strict=True)]
            variable = file.createVariable("t", stored.dtype, dims, fill_value=attrs.pop("_FillValue", None))
            variable[...] = stored
            variable.setncatts(attrs)
    return path


CONVENTIONS = {
    "packed range": (
        i2([-5, 0, 40, 41]),
        {"scale_factor": 0.1, "valid_range": i2([0, 40])},
        [NAN, 0, 4, NAN],
    ),
    "unpacked range": (
        i2([0, 10, 40, 41]),
        {"scale_factor": f4(0.1), "valid_range": f4([1, 4])},
        [NAN, 1, 4, NAN],
    ),
    "negative scale": (i2([1, 2, 3]), {"scale_factor": -2.0, "valid_min": i2(2)}, [NAN, -4, -6]),
    "maximum": (f4([0.1, 0.2, 0.05]), {"valid_max": 0.1}, [0.1, NAN, 0.05]),
    "range as text": (i2([1, 2, 3]), {"valid_range": "2, 3"}, [NAN, 2, 3]),
    "missing values": (
        i2([1, 7, 8, 9]),
        {"missing_value": i2([7, 8]), "_FillValue": i2(9)},
        [1, NAN, NAN, NAN],
    ),
    "wider missing value": (f4([1, 1e20, 2]), {"missing_value": 1e20}, [1, NAN, 2]),
    "unsigned": (
        np.int8([5, -56, -3, -1]),
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "valid_range": np.int8([0, -6])},
        [5, 200, NAN, NAN],
    ),
    "integer packing": (i2([30000, 1]), {"scale_factor": i2(10), "add_offset": i2(1)}, [300001, 11]),
}


@pytest.mark.parametrize("suffix", [".nc", ".h5", ".zarr"])
@pytest.mark.parametrize("name", CONVENTIONS)
def test_one_decoding_serves_every_format(tmp_path, name, suffix):
    stored, attrs, expected = CONVENTIONS[name]
    values = read_array(save(tmp_path / f"a{suffix}", stored, attrs), stream=suffix == ".nc").values
    np.testing.assert_allclose(np.ravel(values), expected, rtol=1e-6)


def test_cells_never_written_are_missing(tmp_path):
    save(tmp_path / "a.nc", i2([4, netCDF4.default_fillvals["i2"]]), {"scale_factor": 0.5})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("t", (1, 1, 2), "f4", fillvalue=-7.5)[..., 0] = 2
    zarr.create_array(tmp_path / "a.zarr", shape=(1, 1, 2), dtype="i4", fill_value=-7)[..., 0] = 2
    for name in ("a.nc", "a.h5", "a.zarr"):
        np.testing.assert_array_equal(np.ravel(read_array(tmp_path / name).values), [2, NAN])


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_from_xarray_keeps_its_gaps_beside_an_array_without_names(tmp_path, version):
    array = xr.DataArray(np.where(CUBE > 1, NAN, CUBE), {"x": list("abcd")}, tuple("xyz"), name="t")
    how = {"zarr_format": version, "consolidated": False, "encoding": {"t": {"_FillValue": 3.25}}}
    array.assign_coords(x=array.x.astype(object)).to_dataset().to_zarr(tmp_path / "a.zarr", **how)
    zarr.open_group(tmp_path / "a.zarr").create_array("extra", data=np.ones(9))
    xr.testing.assert_identical(read_array(tmp_path / "a.zarr").values, array)


def test_zeros_in_zarr_2_are_real(tmp_path):
    rain = np.maximum(CUBE, 0)
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    group.create_array("rain", data=rain, fill_value=0, attributes={"_ARRAY_DIMENSIONS": list("xyz")})
    array = read_array(tmp_path / "a.zarr")
    np.testing.assert_array_equal(array.values, rain)
    assert "--missing=0" in array.notes[0]


def test_a_valid_range_masks_the_data_in_python_and_not_the_reconstruction(tmp_path):
    packed = (np.arange(1, 13) * 100).astype(i2)
    packed[3] = 9999
    attrs = {"scale_factor": 0.01, "add_offset": 5000.0, "valid_range": i2([0, 2000])}
    model = bt.BayesianTensorTrain(1).fit(xr.load_dataarray(save(tmp_path / "a.nc", packed, attrs)))
    model.reconstruct().to_netcdf(tmp_path / "clean.nc")
    with netCDF4.Dataset(tmp_path / "clean.nc") as file:
        assert (model.n_observations_, file["t"][...].count()) == (11, 12)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("records", [0, 1, 2])
def test_a_classic_file_is_whole_or_refused(tmp_path, form, records):
    path, counts = tmp_path / "a.nc", np.arange(45, dtype=i2).reshape(3, 3, 5)
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.setncatts({"mode": "fast", "variables": "t", "dimensions": 3})
        for dim in [("x", None if records else 3), ("y", 3), ("z", 5)]:
            file.createDimension(*dim)
        if records == 2:
            file.createVariable("x", "i1", "x")[:] = [1, 2, 3]
        file.createVariable("t", "i2", tuple("xyz"))[:] = counts
    np.testing.assert_array_equal(read_array(path).values, counts)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(FileError, match="truncated"):
        read_array(path)


@pytest.mark.parametrize("units", ["months since 1960-01-01", "days since 0000-01-01"])
def test_times_without_a_date_stay_numbers(tmp_path, units):
    array = xr.DataArray(
        CUBE, {"time": ("time", np.arange(4) + 0.5, {"units": units})}, ("time", "y", "x"), "t"
    )
    array.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_identical(read_array(tmp_path / "a.nc").values, array)


def test_a_group_inherits_coordinates_and_bounds_are_no_data(tmp_path):
    times = np.arange("2024-01", "2024-05", dtype="datetime64[M]").astype("datetime64[ns]")
    xr.Dataset(coords={"time": times}).to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        group = file.createGroup("ocean")
        for dim in [("y", 5), ("x", 6), ("corner", 4)]:
            group.createDimension(*dim)
        for name, dims in {"t": ("time", "y", "x"), "lat": ("y", "x"), "edges": ("y", "x", "corner")}.items():
            group.createVariable(name, "f8", dims)[:] = 1.5
        group["t"].coordinates, group["lat"].bounds = "lat", "edges"
    values = read_array(tmp_path / "a.nc").values
    np.testing.assert_array_equal(values.time, times)
    assert (values.name, values.lat.dims) == ("t", ("y", "x"))
    (tmp_path / "a.nc").rename(tmp_path / "a.h5")
    xr.testing.assert_identical(read_array(tmp_path / "a.h5").values, values)


def test_hdf5_links_are_followed(tmp_path):
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file["data"] = CUBE
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["mask"], file["loop"] = CUBE[0], h5py.SoftLink("/")
        file["entry/data"], file["latest"] = (
            h5py.ExternalLink("frames.h5", "data"),
            h5py.SoftLink("entry/data"),
        )
    for variable in (None, "latest", "entry/data"):
        np.testing.assert_array_equal(read_array(tmp_path / "a.h5", variable).values, CUBE)
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(FileError, match=r"link to frames\.h5, which is missing"):
        read_array(tmp_path / "a.h5")


def save_matlab_73(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
        file["y"] = CUBE[0]
        file.visititems(lambda _, item: item.attrs.create("MATLAB_class", np.bytes_("double")))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def test_a_complex_array_is_not_passed_over(tmp_path):
    parts = np.rec.fromarrays([CUBE, CUBE], names="real,imag")
    save_matlab_73(tmp_path / "a.mat", lambda file: file.create_dataset("X", data=parts))
    with pytest.raises(FileError, match="'X' holds complex"):
        read_array(tmp_path / "a.mat")


@pytest.mark.parametrize("members", [[CUBE, np.ones((1, 1))], list(CUBE)], ids=["array", "matrices"])
def test_arrays_in_matlab_cells_are_found(tmp_path, members):
    def fill(file):
        items = [file.create_dataset(f"#refs#/{at}", data=member.T) for at, member in enumerate(members)]
        file["runs"] = np.array([[item.ref] for item in items], h5py.ref_dtype)

    save_matlab_73(tmp_path / "new.mat", fill)
    scipy.io.savemat(tmp_path / "old.mat", {"runs": np.fromiter(members, object), "y": CUBE[0]})
    for name in ("new.mat", "old.mat"):
        np.testing.assert_array_equal(read_array(tmp_path / name).values, CUBE)
