import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayestensor as bt
from bayestensor.cli import main
from bayestensor.cli.commands import bayestensor


def test_help_imports_nothing_heavy():
    printed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bayestensor", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "decompose" in printed.stdout
    assert not re.search("numpy|pandas", printed.stderr)


@pytest.mark.parametrize("name", bayestensor.commands)
def test_help_shows_an_example_and_the_manual_has_every_flag(capsys, name):
    assert main([name, "--help"]) == 0
    shown = capsys.readouterr().out
    assert re.search(rf"Examples?:\s+bayestensor {name}", shown)
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert [flag for flag in re.findall(r"--[a-z-]+", shown) if flag not in manual] == []


@pytest.mark.parametrize(
    ("command", "model"), [("decompose", "BayesianTensorTrain"), ("fit", "FunctionalTensorTrain")]
)
def test_every_model_option_has_a_flag(command, model):
    assert set(getattr(bt, model)().get_params()) <= {
        flag.name for flag in bayestensor.commands[command].params
    }


def test_demo_recovers_the_truth(run):
    found = run("demo")
    assert found["components"]["ranks"] == found["components"]["truth"]["ranks"]
    assert found["components"]["correlation"] > 0.99
    assert found["map"]["place"] == ["lon", "lat"]
    assert found["map"]["rmse"] < found["map"]["truth"]["noise_std"]
    for case in (found["array"], found["table"]):
        assert case["ranks"] == case["truth"]["ranks"]
        assert case["noise_std"] == pytest.approx(case["truth"]["noise_std"], rel=0.1)
        assert case["rmse"] < case["noise_std"] / 3
    assert Path("bayestensor-demo.html").read_text(encoding="utf-8").count("<article>") == 4


def test_summaries_are_short_and_do_not_steer_the_terminal(run, air, capsys):
    air.rename(columns={"heat": "\x1b[2Jheat"}).to_csv("air.csv", index=False)
    assert main(["fit", "air.csv", "--target", "pm25", "--ranks", "1", "-o", "air.bt"]) == 0
    summary = capsys.readouterr().out
    assert "\\x1b[2Jheat" in summary
    assert len(summary.splitlines()) <= 15 + len(air.columns)
    assert main(["predict", "air.bt", "air.csv"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(air)


@pytest.mark.parametrize(("mishap", "status"), [(KeyboardInterrupt(), 130), (ZeroDivisionError(), 1)])
def test_a_mishap_shows_no_traceback_and_leaves_the_old_model(run, cube, monkeypatch, mishap, status):
    def fail(*_, **__):
        raise mishap

    Path("cube.bt").write_text("old")
    monkeypatch.delenv("BAYESTENSOR_DEBUG", raising=False)
    monkeypatch.setattr("numpy.lib.format.write_array", fail)
    assert run("decompose cube.npy -o cube.bt", status=status)["error"]
    assert Path("cube.bt").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["cube.bt", "cube.nc", "cube.npy"]


def test_the_messages_lead_through_the_untidy_real_files(run, refusal, data_dir):
    ocean = f"fit --target SALNTY --modes LONGITUDE,CTDPRS --ranks 1 {data_dir}/tables/a03_hy1.csv"
    assert "--skip-lines 7" in refusal(ocean)
    assert "--missing=-999;" in refusal(f"{ocean} --skip-lines 7")
    assert run(f"{ocean} --skip-lines 7 --missing=-999")["noise_std"] < 1
    town = f"fit --target CO(GT) --modes Date+Time,T --ranks 1 --max-iter 3 {data_dir}/tables/AirQualityUCI"
    assert "--missing=-200;" in refusal(f"{town}.csv")
    text, sheet = (run(f"{town}.{suffix} --missing=-200") for suffix in ("csv", "xlsx"))
    assert text["n_observations"] == sheet["n_observations"] == 7674
