"""A full disk, a signal or a damaged cache costs no file and gives one clear message."""

import importlib.util
import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bayestensor.files.arrays.write import write_arrays
from bayestensor.files.tables.write import write_table
from bayestensor.foundations.runtime import memory
from bayestensor.foundations.runtime.interrupts import Stopped
from bayestensor.foundations.storage import atomic

resource = pytest.importorskip("resource")
ARRAY = xr.DataArray(np.random.default_rng(0).normal(size=(8, 30, 30)), dims=tuple("xyz"))
STREAMED = [".npy", ".nc", ".h5", ".zarr"]


@pytest.mark.parametrize("suffix", [*STREAMED, ".npz", ".mat", ".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("array", [ARRAY, ARRAY.chunk(x=2)], ids=["whole", "lazy"])
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_is_named(tmp_path, suffix, array):
    path, limits = tmp_path / f"a{suffix}", resource.getrlimit(resource.RLIMIT_FSIZE)
    is_table = suffix in (".csv", ".parquet", ".xlsx")
    with pytest.raises(OSError, match=rf"cannot write .*a\{suffix}.* disk (is )?full"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
        try:
            if is_table:
                write_table([pd.DataFrame({"y": ARRAY.values.ravel()})], path)
            else:
                write_arrays({"X": array}, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", STREAMED)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_writer_between_blocks(tmp_path, suffix, number, request):
    # A shell starts background jobs with SIGINT ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    begun = []

    def block(values):
        begun.append(values)
        signal.raise_signal(number)
        return values

    cells = ARRAY.chunk(x=2).data.map_blocks(block, meta=np.empty((0, 0, 0)), name=f"block{suffix}{number}")
    with pytest.raises(Stopped) as stop:
        write_arrays({"X": ARRAY.copy(data=cells)}, tmp_path / f"a{suffix}")
    assert (stop.value.number, len(begun), list(tmp_path.iterdir())) == (number, 1, [])


def test_a_writable_file_in_a_read_only_folder_is_refused_early(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "old.bt").touch()
    # Permissions do not bind an administrator, who may be running the tests.
    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(PermissionError, match="its folder is read-only"):
        atomic.check_writable(tmp_path / "old.bt")


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_an_empty_cache_file_is_replaced(tmp_path, monkeypatch, ending):
    def imported():
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.double

    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    source = "from bayestensor.foundations.runtime.compiled import compiled\n"
    source += "@compiled\ndef double(x): return 2 * x"
    (tmp_path / "loops.py").write_text(source)
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    assert imported()(2) == 4
    (cached,) = tmp_path.rglob(f"*.{ending}")
    cached.write_bytes(b"")
    assert imported()(2) == 4
    assert cached.stat().st_size > 0


@pytest.mark.parametrize(
    ("own", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_counts(tmp_path, monkeypatch, own, file):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("200000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n{own}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    with pytest.raises(ValueError, match=r"has 0\.2 GB"):
        memory.require_memory(3 * 10**8, "This", "")
