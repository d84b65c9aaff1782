"""`make chaos`: real workers, Redis and operator under random faults, judged by a witness outside Redis.

`worker` makes calls and writes them to a `witness` file. `rig` runs the programs, and `faults` breaks them
and keeps a `history`. `checker` judges the witness against the history: that too many never ran, with
`rates` that too many never started, and with `progress` that enough did. `run` drives it.
"""
