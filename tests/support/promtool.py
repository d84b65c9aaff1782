"""Prometheus's `promtool`. conda-forge lacks it, so it comes from PATH or from the system's apt archive."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bulkheads_operator.sandbox.programs import cache_directory


def promtool():
    cached = cache_directory() / "programs" / "promtool"
    if found := shutil.which("promtool") or shutil.which(cached):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on PATH: install Prometheus")
    cached.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cached.parent) as directory:
        _unpack_package(Path(directory))
        (Path(directory) / "usr" / "bin" / "promtool").replace(cached)
    return cached


def _unpack_package(directory):
    """With package lists of its own, this needs no root and installs nothing."""
    (directory / "partial").mkdir()
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={directory}", f"-oDir::Cache={directory}"]
    subprocess.run([*apt, "update"], check=True)
    # Before Debian 13 it is part of the server's package.
    if subprocess.run([*apt, "download", "promtool"], cwd=directory).returncode:
        subprocess.run([*apt, "download", "prometheus"], cwd=directory, check=True)
    subprocess.run(["dpkg-deb", "--extract", *directory.glob("*.deb"), directory], check=True)
