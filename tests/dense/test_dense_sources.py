"""Files, Dask, a cluster and array API libraries give the fit that main memory gives."""

import os
import signal

import array_api_strict
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import bayestensor as bt
from bayestensor.datasets.synthetic import add_noise, random_train
from bayestensor.dense.data import blocks, dask_source
from bayestensor.dense.data.products import Compression, Distance, Norm, Projection, Sample
from bayestensor.dense.data.sources import MissingCells, Source, StoredSource, open_source
from bayestensor.dense.selection.ranks import SMALL_CELLS

ORDER = (1, 3, 0, 2)


@pytest.fixture(scope="module")
def array():
    """Large enough that it is never gathered in memory."""
    noisy, _ = add_noise(random_train((44, 40, 38, 36), (4, 3, 2), 0), 10, 1)
    assert noisy.size > SMALL_CELLS
    return np.ascontiguousarray(noisy.transpose(np.argsort(ORDER)))


@pytest.fixture(scope="module")
def reference(array):
    model = bt.BayesianTensorTrain().fit(array)
    assert (model.order_, model.ranks_) == (ORDER, (4, 3, 2))
    return model


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2**19)


def assert_same_fit(data, reference, rtol=1e-9):
    model = bt.BayesianTensorTrain().fit(data)
    assert (model.order_, model.ranks_) == (reference.order_, reference.ranks_)
    assert (model.train_ - reference.train_).norm() < rtol * reference.train_.norm()
    assert (model.elbo_, model.noise_std_) == pytest.approx((reference.elbo_, reference.noise_std_), rel=rtol)
    return model


class Chunked:
    def __init__(self, array, chunks):
        self.array, self.chunks, self.shape, self.dtype = array, chunks, array.shape, array.dtype

    def __getitem__(self, where):
        return self.array[where]


@given(st.tuples(*[st.integers(1, 6)] * 4), st.permutations(range(4)), st.permutations(range(4)))
def test_products_equal_einsum_under_any_chunks_order_and_layout(chunks, order, layout):
    rng = np.random.default_rng(0)
    X = np.ascontiguousarray(rng.normal(size=(5, 4, 6, 3)).transpose(layout)).transpose(np.argsort(layout))
    cores = random_train([X.shape[axis] for axis in order], 2, 0).cores
    bases = {0: rng.normal(size=(2, 5)), 3: rng.normal(size=(2, 3))}
    chained = X.transpose(order)
    expected = [
        (Norm(), np.linalg.norm(X)),
        (Distance(cores, order), np.linalg.norm(X - bt.Train(cores, order).to_array())),
        (Projection(cores[:2], order[:2], order[2:]), np.einsum("ijkl,xia,ajb->bkl", chained, *cores[:2])),
        (Projection(cores[3:], order[3:], order[2::-1]), np.einsum("ijkl,clx->ckji", chained, cores[3])),
        (Compression(bases), np.einsum("ijkl,ai,bl->ajkb", X, *bases.values())),
        (Sample([2, 1, 4, 3]), X[1::2, :, 2::4, 1::3]),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_CELLS", 40)
        patch.setattr(blocks, "_CACHED_CELLS", 9)
        for source in (Source(X), StoredSource(Chunked(X, chunks))):
            results = source.compute(*(product for product, _ in expected))
            for result, (_, value) in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, value, atol=1e-12)


@pytest.mark.parametrize("layout", ["C", "F"])
def test_a_memmap(array, reference, tmp_path, small_blocks, layout):
    np.save(tmp_path / "array.npy", np.asarray(array, order=layout))
    assert_same_fit(np.load(tmp_path / "array.npy", mmap_mode="r"), reference)


def test_changes_to_a_copy_on_write_memmap_survive(array, reference, tmp_path):
    np.save(tmp_path / "array.npy", 0 * array)
    mapped = np.load(tmp_path / "array.npy", mmap_mode="c")
    mapped[...] = array
    assert_same_fit(mapped, reference)
    np.testing.assert_array_equal(mapped, array)


def test_hdf5(array, reference, tmp_path, small_blocks):
    with h5py.File(tmp_path / "array.h5", "w") as file:
        assert_same_fit(file.create_dataset("X", data=array, chunks=(9, 44, 7, 20)), reference)


def test_from_zarr_lazily_back_to_zarr(array, reference, tmp_path, small_blocks):
    stored = zarr.create_array(tmp_path / "in.zarr", data=array, chunks=(20, 20, 36, 25), compressors=None)
    mean, std = assert_same_fit(stored, reference).reconstruct(return_std=True)
    assert isinstance(std, da.Array)
    std.to_zarr(tmp_path / "std.zarr")
    written = [mean.compute(), zarr.open_array(tmp_path / "std.zarr")[...]]
    np.testing.assert_allclose(written, reference.reconstruct(return_std=True), atol=1e-12)


@pytest.mark.parametrize("chunks", [(10, -1, -1, -1), ((1, 30, 7), 23, -1, (33, 7)), (13, 15, 12, 14)])
def test_dask_under_any_chunks(array, reference, chunks, monkeypatch):
    monkeypatch.setattr(dask_source, "_LOCAL_SHARE_NUMBERS", 10**5)
    assert_same_fit(da.from_array(array, chunks=chunks), reference)


def test_a_chunked_data_array(array, reference):
    model = assert_same_fit(xr.DataArray(array, dims=list("abcd")).chunk(a=20), reference)
    assert model.reconstruct().chunks is not None


@pytest.mark.parametrize(
    ("noise", "options", "most"),
    [
        (1, {}, 9),
        (0, {}, 10),
        (1, {"noise": "uniform"}, 8),
        (1, {"ranks": 3, "noise": "uniform"}, 8),
        (1, {"ranks": 3}, 20),
    ],
)
def test_a_fit_reads_each_block_a_few_times(array, reference, noise, options, most):
    reads = []

    def counted(block):
        reads.append(block.size)
        return block

    data = array if noise else reference.reconstruct()
    lazy = da.from_array(data, chunks=(10, -1, -1, -1)).map_blocks(counted, meta=data[:0])
    bt.BayesianTensorTrain(order="auto", **options).fit(lazy)
    assert sum(reads) <= most * array.size


def test_a_mask_inside_chunks_marks_missing_cells():
    masked = np.ma.masked_equal(np.arange(24).reshape(2, 3, 4), 7)
    for lazy in (da.from_array(masked, chunks=2, asarray=False), Chunked(masked, (2, 2, 2))):
        with pytest.raises(MissingCells):
            open_source(lazy).compute()


def test_dask_refusals(array):
    lazy = da.from_array(array, chunks=(10, -1, -1, -1))
    with pytest.raises(ValueError, match="infinite"):
        bt.BayesianTensorTrain().fit(da.where(lazy == array.max(), np.inf, lazy))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        bt.BayesianTensorTrain().fit(lazy[lazy[:, 0, 0, 0] > 0])


def test_a_cluster_of_two_workers_also_when_one_is_killed(array, reference, tmp_path):
    np.save(tmp_path / "array.npy", array)

    def read(start, fatal):
        if fatal and start == 20:
            with (tmp_path / "reads").open("ab") as reads:
                reads.write(b".")
            if (tmp_path / "reads").stat().st_size == 4:
                os.kill(os.getpid(), signal.SIGKILL)
        return np.array(np.load(tmp_path / "array.npy", mmap_mode="r")[start : start + 10])

    def lazy(fatal):
        parts = [
            (dask.delayed(read)(at, fatal), array[at : at + 10].shape) for at in range(0, len(array), 10)
        ]
        return da.concatenate([da.from_delayed(part, shape, float) for part, shape in parts])

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        assert_same_fit(lazy(fatal=False).persist(), reference)
        assert_same_fit(lazy(fatal=True), reference)
        assert len(workers - set(client.run(os.getpid).values())) == 1


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-9), ("float32", 1e-5)])
def test_an_array_api_library_on_its_own_device(array, reference, small_blocks, dtype, rtol):
    device = array_api_strict.Device("device1")
    assert_same_fit(array_api_strict.asarray(array.astype(dtype), device=device), reference, rtol)


def test_small_and_integer_arrays_of_an_array_api_library(array):
    counts = (array[:9, :9] / array.std() * 50).astype(np.int32)
    assert_same_fit(array_api_strict.asarray(counts), bt.BayesianTensorTrain().fit(counts))
