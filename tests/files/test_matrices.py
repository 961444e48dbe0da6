"""A folder or list of matrices, one for each sample."""

import gzip

import numpy as np
import pandas as pd
import pytest

import bayestensor as bt
from bayestensor.files.arrays.read import read_arrays
from bayestensor.files.formats import FileError
from bayestensor.files.tables.reading import TableOptions

CUBE = np.random.default_rng(0).uniform(1, 90, (3, 6, 4)).round(2)
CUBE[:, 0, 2:] = np.nan
EM, EX, NAMES = np.arange(320.5, 326), [250, 260, 270, 280], ["s1", "s2", "s10"]
SAMPLES = {
    name: pd.DataFrame(one, pd.Index(EM, name="em"), EX) for name, one in zip(NAMES, CUBE, strict=True)
}
EXPORTS = {
    "plain": lambda sample: sample.to_csv(),
    "empty corner": lambda sample: sample.to_csv(index_label=""),
    "no corner": lambda sample: sample.to_csv(index_label=False),
    "zero in the corner": lambda sample: sample.to_csv(index_label="0", sep="\t"),
    "decimal commas": lambda sample: sample.to_csv(sep=";", decimal=","),
    "spaces": lambda sample: sample.to_csv(sep=" ", na_rep="NaN").replace(" ", "   "),
    "trailing separators": lambda sample: sample.to_csv(lineterminator="\n").replace("\n", ",\r\n"),
    "units in the labels": lambda sample: sample.add_suffix(" nm").to_csv(),
    "settings around": lambda sample: f"Scan,3D\nEx range,250,280\n\n{sample.to_csv()}\nSlits,5,5\nDone\n",
    "padded title": lambda sample: f"Scan,3D,,,\n,,,,\n{sample.to_csv()}",
}


def folder(path, export, samples=SAMPLES):
    for name, sample in samples.items():
        (path / f"{name}.csv").write_bytes(export(sample).encode())
    return [path]


def assert_whole(array):
    np.testing.assert_array_equal(array, CUBE)
    assert [index.tolist() for index in map(array.get_index, array.dims)] == [NAMES, EM.tolist(), EX]


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_exports_give_the_labelled_array(tmp_path, export):
    assert_whole(read_arrays(folder(tmp_path, export)).values)


def test_samples_are_matched_by_label_whatever_their_format(tmp_path):
    SAMPLES["s1"].to_csv(tmp_path / "s1.txt")
    (tmp_path / "s2.csv.gz").write_bytes(gzip.compress(SAMPLES["s2"].iloc[::-1].to_csv().encode()))
    SAMPLES["s10"].iloc[:, ::-1].to_excel(tmp_path / "s10.xlsx", startrow=2, startcol=1)
    (tmp_path / "README.txt").write_text("Three samples")
    assert_whole(read_arrays([tmp_path]).values)


def test_a_sheet_for_each_sample(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, sample in {"Notes": pd.DataFrame(["none"]), **SAMPLES}.items():
            sample.to_excel(book, sheet_name=name)
    assert_whole(read_arrays([tmp_path / "a.xlsx"]).values)


@pytest.mark.parametrize(("header", "index"), [(False, False), (True, False), (False, True)])
def test_no_values_are_taken_for_labels(tmp_path, header, index):
    paths = folder(tmp_path, lambda sample: sample.to_csv(header=header, index=index))
    np.testing.assert_array_equal(read_arrays(paths).values, CUBE)


def test_missing_value_codes_are_noticed(tmp_path):
    paths = folder(tmp_path, lambda sample: sample.to_csv(na_rep="-999"))
    with pytest.raises(FileError, match="--missing=-999"):
        read_arrays(paths)
    assert_whole(read_arrays(paths, options=TableOptions(missing=("-999",))).values)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (SAMPLES["s2"].rename(columns={280: 285}), "'s2' and 's1' has the column 280"),
        (SAMPLES["s2"][:-1], "'s2' and 's1' has the em 325.5"),
        (SAMPLES["s2"].fillna(1).astype(object).replace(CUBE[1, 2, 2], "over"), r"s2\.csv, line 4: 'over'"),
    ],
)
def test_a_sample_that_differs_is_named(tmp_path, odd, message):
    with pytest.raises(ValueError, match=message):
        read_arrays(folder(tmp_path, EXPORTS["plain"], SAMPLES | {"s2": odd}))


def test_data_frames_in_python_are_matched_by_label():
    samples = {name: sample.fillna(5) for name, sample in SAMPLES.items()}
    model = bt.BayesianTensorTrain(1).fit(samples | {"s2": samples["s2"].iloc[::-1]})
    assert model.elbo_ == bt.BayesianTensorTrain(1).fit(np.nan_to_num(CUBE, nan=5)).elbo_
    assert model.reconstruct()["sample"].values.tolist() == NAMES


def test_one_message_has_the_flags_for_all_samples(tmp_path):
    odd = {"s1": SAMPLES["s1"].astype(object).fillna("OVER"), "s2": SAMPLES["s2"].fillna(-999)}
    with pytest.raises(FileError, match=r"together: --missing=OVER --missing=-999$"):
        read_arrays(folder(tmp_path, EXPORTS["plain"], SAMPLES | odd))


def test_a_folder_of_array_files(tmp_path):
    for name, sample in zip(NAMES, CUBE, strict=True):
        np.save(tmp_path / f"{name}.npy", sample)
    np.testing.assert_array_equal(read_arrays([tmp_path]).values, CUBE)
