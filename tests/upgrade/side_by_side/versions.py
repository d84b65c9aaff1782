"""The two versions, and the proof of which one a process runs."""

import io
import json
import os
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

from bulkheads_operator.sandbox import Process

ROOT = Path(__file__).parents[3]
_FOLDERS = {"bulkheads": "client/bulkheads", "bulkheads_operator": "operator/bulkheads_operator"}
_SOURCES = (".py", ".lua")


class Version:
    """`python` has the version installed. Of the working tree, its processes get only the tests."""

    name: str
    python: Path

    def process(self, name, directory, module, *arguments, env):
        """`python -m MODULE ARGUMENTS`, not yet started."""
        command = [self.python, "-m", f"{__package__}.launch", module, *arguments]
        return Process(f"{self.name}-{name}", command, directory, env={**env, "PYTHONPATH": str(ROOT)})

    def assert_run_by(self, process):
        note = process.directory / f"{process.pid}.code"
        process.wait_for(note.exists, "say which code it runs")
        folders = json.loads(note.read_text())
        for package, home in _FOLDERS.items():
            assert self._is_own(Path(folders[package]), home), f"{process.name} runs {folders[package]}"

    def _is_own(self, folder, home):
        raise NotImplementedError


class _New(Version):
    name, python = "new", Path(sys.executable)

    def _is_own(self, folder, home):
        return folder.samefile(ROOT / home)


class _Released(Version):
    name = "released"

    @property
    def python(self):
        return Path(_setting("RELEASED_VENV")) / "bin" / "python"

    def _is_own(self, folder, home):
        """Every source file is as git has it."""
        found = {
            path.relative_to(folder): path.read_bytes()
            for path in folder.rglob("*")
            if path.suffix in _SOURCES
        }
        return not folder.samefile(ROOT / home) and found == _released_sources(home)


NEW, RELEASED = _New(), _Released()


@cache
def _released_sources(home):
    command = ["git", "archive", f"{_setting('RELEASED_COMMIT')}:{home}"]
    archive = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {
            Path(each.name): files.extractfile(each).read() for each in files if each.name.endswith(_SOURCES)
        }


def _setting(name):
    assert name in os.environ, "These tests need the released version: run them with make test-upgrade."
    return os.environ[name]
