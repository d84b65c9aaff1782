"""Runs a module, after noting in PID.code which packages it runs: python -m ...launch MODULE ARGUMENTS"""

import json
import os
import runpy
import sys
from pathlib import Path

import bulkheads
import bulkheads_operator

folders = {package.__name__: package.__path__[0] for package in (bulkheads, bulkheads_operator)}
note = Path(f"{os.getpid()}.note")
note.write_text(json.dumps(folders))
note.rename(note.with_suffix(".code"))
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
