"""A process's side of its pools.

Without I/O: a `Ledger` follows one pool, with its `TicketTable`, `Lease` and `Availability`.
With I/O: a `Session` carries a ledger's batches to a `Node`, whose `Pipeline` is the open connection.
Above them: the `Engine` has the lock and keeps time, `Readers` says who waits on the sockets, and a
`RedisGate` is what a permit talks to. engine.py states the rule for threads.
"""
