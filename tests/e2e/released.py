"""The released version's files, from git's history."""

import re
import subprocess

from tests.chart.release import ROOT


def extract_release(directory):
    commit = re.search(r"(?m)^RELEASED_COMMIT := (\w+)", (ROOT / "Makefile").read_text())[1]
    archive = subprocess.check_output(["git", "archive", "--prefix=released/", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory / "released"
