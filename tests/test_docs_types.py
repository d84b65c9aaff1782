"""The Python examples of each page, taken together as one module, pass mypy --strict."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def module_of(page):
    """Its examples, on the lines where the page has them."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text())
    return "".join(part if index % 2 else "\n" * part.count("\n") for index, part in enumerate(parts))


@pytest.mark.long
def test_the_examples_in_the_docs_pass_mypy(tmp_path):
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        if (module := module_of(page)).strip():
            (tmp_path / f"{page.stem.replace('-', '_')}_md.py").write_text(module)
    modules = sorted(path.name for path in tmp_path.glob("*.py"))
    assert {"README_md.py", "guard_md.py", "web_md.py"} <= set(modules)
    # From another folder and with no settings, as a user would run it.
    command = [sys.executable, "-m", "mypy", "--strict", *modules]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
