"""The working tree against the released version.

`test_stored_pool` opens a pool that the released code stored, and is part of `make test`. `side_by_side` runs
the released programs themselves, and is `make test-upgrade`.
"""
