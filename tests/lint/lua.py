"""Lints the pool's Lua, and checks its format: python -m tests.lint.lua [--fix]"""

import subprocess
import sys
from pathlib import Path

from bulkheads.pool.scripts import LUA, SHARED_SOURCE
from bulkheads_operator.sandbox.programs import Program

STYLUA = Program("stylua", "2.5.2", "stylua")
SELENE = Program("selene", "0.29.0", "selene")
HERE = Path(__file__).parent


def check_format(*options):
    return subprocess.run([STYLUA.path(), "--config-path", HERE / "stylua.toml", *options, LUA]).returncode


def lint():
    """The files share locals, so they are linted as one: the shared part, and then each script."""
    scripts = [b"do\n%bend\n" % file.read_bytes() for file in sorted(LUA.glob("*.lua"))]
    return subprocess.run(
        [SELENE.path(), "--no-summary", "-"], input=b"".join([SHARED_SOURCE, *scripts]), cwd=HERE
    ).returncode


if __name__ == "__main__":
    formatting = check_format() if sys.argv[1:] == ["--fix"] else check_format("--check")
    sys.exit(lint() or formatting)
