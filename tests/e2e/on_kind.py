"""What `make e2e` runs: build the image with Docker, and test it on a throwaway kind cluster."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bulkheads_operator.sandbox.process import exit_on_signals
from bulkheads_operator.sandbox.programs import Program
from tests.e2e.released import extract_release

KIND = Program("kubernetes-kind", "0.31.0", "kind")
IMAGE = "bulkheads:e2e"
RELEASED_IMAGE = "bulkheads:e2e-released"


def main(directory):
    kubeconfig = Path(directory) / "kubeconfig"
    name = f"--name=bulkheads-e2e-{os.getpid()}"

    def run(*command):
        images = {"BULKHEADS_E2E_IMAGE": IMAGE, "BULKHEADS_E2E_RELEASED_IMAGE": RELEASED_IMAGE}
        env = {**os.environ, "KUBECONFIG": str(kubeconfig), **images}
        if status := subprocess.run(command, env=env).returncode:
            sys.exit(status)

    run("docker", "build", "--tag", IMAGE, ".")
    run("docker", "build", "--tag", RELEASED_IMAGE, extract_release(Path(directory)))
    try:
        run(KIND.path(), "create", "cluster", name, "--wait=5m")
        run(KIND.path(), "load", "docker-image", name, IMAGE, RELEASED_IMAGE)
        run(sys.executable, "-m", "pytest", "tests/e2e", *sys.argv[1:])
    finally:
        run(KIND.path(), "delete", "cluster", name)


if __name__ == "__main__":
    if not shutil.which("docker"):
        sys.exit("kind needs Docker. docs/production.md shows how to run these tests on another cluster.")
    with exit_on_signals(), tempfile.TemporaryDirectory() as directory:
        main(directory)
