"""The Python blocks of each page run, from top to bottom, in an empty folder."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayestensor as bt

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.S | re.M)
PAGES = {
    page.relative_to(ROOT).as_posix(): text
    for page in sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    if BLOCK.search(text := page.read_text(encoding="utf-8"))
}


@pytest.mark.parametrize("name", PAGES)
def test_the_code_on_a_page_runs(name, request, tmp_path, monkeypatch):
    text = PAGES[name]
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if re.search("load_amino|load_beijing", block[1]):
            monkeypatch.setenv("BAYESTENSOR_DATA", str(request.getfixturevalue("data_dir")))
        # Leading newlines make a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], ROOT / name, "exec"), names)


def test_every_public_signature_can_be_inspected():
    """Editors and `help` evaluate annotations, which fails for a type that is imported late."""
    modules = (bt, bt.datasets, bt.kernels, bt.plot)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    methods = [
        method
        for each in filter(inspect.isclass, public)
        for name, method in inspect.getmembers(each)
        if not name.startswith("_")
    ]
    assert all(map(inspect.signature, filter(inspect.isfunction, public + methods)))
