import datetime
import errno
import io
import json
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import bayestensor as bt
from bayestensor.foundations.storage import modelfile
from bayestensor.foundations.storage.atomic import atomic_path

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()
ARRAYS = hnp.arrays(
    st.sampled_from(["f8", "f4", "i2", "?", "U3", "M8[s]"]), hnp.array_shapes(min_side=0, max_side=3)
)
VALUES = st.recursive(
    LEAVES | ARRAYS,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.sampled_from(["a", "$", 1, (2,)]), inner)
    ),
    max_leaves=6,
)


def round_trip(value, folder):
    modelfile.write(folder / "a.bt", {"value": value})
    return modelfile.read(folder / "a.bt")["value"]


@pytest.fixture
def saved(tmp_path):
    bt.BayesianTensorTrain(1).fit(np.arange(1.0, 25).reshape(2, 3, 4)).save(tmp_path / "model.bt")
    return tmp_path / "model.bt"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | change(members)).items():
            archive.writestr(name, content)


def with_document(**entries):
    return lambda members: {"model.json": json.dumps(json.loads(members["model.json"]) | entries)}


def with_header(**header):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": (1,)} | header
    )
    return lambda members: {"0.npy": file.getvalue() + bytes(8)}


@given(VALUES)
def test_values_come_back_with_their_types(tmp_path_factory, value):
    assert repr(round_trip(value, tmp_path_factory.mktemp("codec"))) == repr(value)


def test_parameters_come_back(tmp_path):
    kernels = {0: bt.kernels.Matern(1.5, (1.0, 2.0)), "t": bt.kernels.Periodic(datetime.timedelta(days=7))}
    assert round_trip(kernels, tmp_path) == kernels
    for source in (np.random.default_rng(1), np.random.RandomState(1)):
        assert round_trip(source, tmp_path).normal() == source.normal()
    train = bt.Train([np.ones((1, 2, 1)), np.arange(3.0).reshape(1, 3, 1)], order=(1, 0))
    np.testing.assert_array_equal(round_trip(train, tmp_path).to_array(), train.to_array())
    with pytest.raises(TypeError, match="cannot hold"):
        round_trip(print, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_document(version=modelfile.VERSION + 1), "upgrade bayestensor"),
        (with_document(format="other"), "not a bayestensor model"),
        (with_document(model="load"), "unknown kind of model"),
        (with_document(state={}), "damaged"),
        (with_document(notes={"$": "eval", "value": "1"}), "unknown kind 'eval'"),
        (with_header(shape=(10**9, 10**9)), "declares the shape"),
        (with_header(descr="|O"), "pickled"),
    ],
)
def test_bad_model_files_are_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        bt.load(saved)


def test_truncated_flipped_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    foreign = io.BytesIO()
    np.savez(foreign, a=np.ones(3))
    in_first_array = whole.index(b"\x93NUMPY") + 130
    flipped = whole[:in_first_array] + bytes([whole[in_first_array] ^ 1]) + whole[in_first_array + 1 :]
    for content in (b"", whole[: len(whole) // 2], whole[:-5], flipped, b"a,b\n1,2\n", foreign.getvalue()):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a bayestensor model file"):
            bt.load(saved)


@pytest.mark.parametrize("mishap", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_the_old_file_whole(saved, monkeypatch, mishap):
    def fail(file, *_, **__):
        file.write(b"half")
        raise mishap

    old, model = saved.read_bytes(), bt.load(saved)
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(mishap)):
        model.save(saved)
    assert saved.read_bytes() == old
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_saving_keeps_links_and_permissions(saved):
    link = saved.with_name("link.bt")
    link.symlink_to(saved)
    saved.chmod(0o600)
    with atomic_path(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert (saved.read_text(), saved.stat().st_mode & 0o777) == ("new", 0o600)


def test_notes_last_until_the_next_fit(saved):
    model = bt.load(saved)
    model.notes = {"source": "a.npy"}
    model.save(saved)
    assert bt.load(saved).notes == {"source": "a.npy"}
    assert bt.load(saved).fit(np.eye(3)).notes == {}
