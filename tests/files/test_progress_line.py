import sys

import pytest

from bayestensor.estimators import progress
from bayestensor.estimators.progress import progress_line


@pytest.mark.parametrize(
    ("setting", "terminal", "long", "shown"),
    [
        ("auto", True, True, True),
        ("auto", True, False, False),
        ("auto", False, True, False),
        (True, False, False, True),
        (False, True, True, False),
    ],
)
def test_when_the_line_shows(capsys, monkeypatch, setting, terminal, long, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0 if long else 100)
    with progress_line(setting, "Fit") as report:
        report("sweep 1")
    printed = capsys.readouterr().err
    assert ("Fit: sweep 1" in printed) == shown
    assert printed.endswith(" \r") == shown


def test_fits_side_by_side_share_one_line(capsys):
    with progress_line(True, "first") as first, progress_line(True, "second") as second:
        first("a")
        second("b")
    with progress_line(True, "third") as third:
        third("c")
    printed = capsys.readouterr().err
    assert ["first" in printed, "second" in printed, "third" in printed] == [True, False, True]
