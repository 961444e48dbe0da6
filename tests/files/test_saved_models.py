import numpy as np
import pytest
from saved_models import FOLDER, MODELS, answers

import bayestensor as bt
from bayestensor.cli import main
from bayestensor.foundations.storage import modelfile

KEPT = sorted(FOLDER.glob("*/*.bt"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_answers_bit_for_bit(tmp_path, name):
    model = MODELS[name]()
    model.save(tmp_path / "first.bt")
    loaded = bt.load(tmp_path / "first.bt")
    np.testing.assert_array_equal(answers(loaded), answers(model))
    loaded.save(tmp_path / "second.bt")
    assert (tmp_path / "second.bt").read_bytes() == (tmp_path / "first.bt").read_bytes()


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_format_still_open(path):
    np.testing.assert_allclose(answers(bt.load(path)), np.loadtxt(path.with_suffix(".txt")), rtol=1e-7)
    assert main(["info", str(path)]) == 0


def test_a_kept_file_still_remembers_its_reading(tmp_path):
    (tmp_path / "new.csv").write_text("date;site;depth\n05/01/2024;a;0,3\n")
    path = FOLDER / "format-1" / "command.bt"
    assert main(["predict", str(path), str(tmp_path / "new.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    mean = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1, usecols=3)
    assert mean == pytest.approx(np.loadtxt(path.with_suffix(".txt"))[0, 0])


def test_the_manual_describes_every_key_that_is_saved():
    def keys(node):
        if isinstance(node, dict):
            yield from (key for key in node if isinstance(key, str))
            for key, value in node.items():
                # These two are keyed by the user's own names.
                yield from keys([*value.values()] if key in ("attrs", "coords") else value)
        elif isinstance(node, list):
            for item in node:
                yield from keys(item)

    manual = (FOLDER.parents[2] / "docs" / "model-file.md").read_text(encoding="utf-8")
    files = [modelfile.read(path) for path in (FOLDER / f"format-{modelfile.VERSION}").glob("*.bt")]
    saved = {key for content in files for key in keys([content["state"], content["notes"]])}
    assert {key for key in saved if f"`{key}`" not in manual} == set()
