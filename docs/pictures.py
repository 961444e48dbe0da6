"""Draw the manual's pictures again, from the code on its pages: `python docs/pictures.py`.

Two pages need the real data, and the picture of the report needs Chromium.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bayestensor.cli import main

DOCS = Path(__file__).resolve().parent


def draw_pages() -> None:
    for page in DOCS.rglob("*.md"):
        code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))
        if "savefig" in code:
            exec(compile(code, page, "exec"), {})


def photograph_report() -> None:
    main(["demo", "-o", "demo.html"])
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--user-data-dir=profile",
    ]
    flags += ["--window-size=980,1380", f"--screenshot={Path('demo-report.png').resolve()}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    browser = shutil.which("chromium") or "google-chrome"
    subprocess.run([browser, *flags, Path("demo.html").resolve().as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        draw_pages()
        photograph_report()
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "images")
