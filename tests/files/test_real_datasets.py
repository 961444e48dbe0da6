import functools
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pooch
import pytest
import scipy.io

from bayestensor.datasets import load_amino, load_beijing, real


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A stand-in for the amino file, published on a loopback server."""
    path = tmp_path / "public" / "claus.mat"
    path.parent.mkdir()
    scipy.io.savemat(path, {"X": np.ones((5, 3, 2)), "y": np.ones((5, 3)), "EmAx": [1, 2, 3], "ExAx": [1, 2]})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setitem(real._ADDRESSES, "amino", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(real, "_AMINO_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.delenv("BAYESTENSOR_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        server.shutdown()


def test_a_download_is_cached(served):
    assert load_amino().shape == (5, 3, 2)
    served.unlink()
    assert load_amino().dims == ("sample", "emission", "excitation")


def test_a_changed_file_is_refused(served):
    served.write_bytes(b"something else")
    with pytest.raises(ValueError, match="SHA256"):
        load_amino()
    with pytest.raises(ValueError, match="SHA-256"):
        load_amino(served.parent)


def test_a_local_folder_comes_first(served, tmp_path, monkeypatch):
    served.rename(tmp_path / "claus.mat")
    with pytest.raises(OSError, match="cannot download"):
        load_amino()
    monkeypatch.setenv("BAYESTENSOR_DATA", str(tmp_path))
    assert load_amino().shape == (5, 3, 2)


def test_the_loaders_give_the_papers_data(data_dir):
    assert load_amino(data_dir).shape == (5, 201, 61)
    table, published = load_beijing(data_dir), pd.read_csv(data_dir / "beijing_air.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(table, published.drop(columns="fold"), check_dtype=False, atol=0.0051)
