"""Reaching Redis: standalone, Sentinel and Cluster. Nothing here knows what a pool is.

`target` turns a URL or a redis-py client into a `topology`, of which `sentinel` and `cluster` are kinds.
`url_file` stands for whichever kind a file names at the moment.
A topology picks a server, and `dial` opens one of `sockets` to it and logs in. The result is a
`connection`, which the engine or a `caller` uses. All that goes wrong becomes one of `failures`.

Names in `socket`, `select`, `ssl` and `threading` are looked up at each call, because gevent and eventlet
may replace them after this package is imported.
"""
