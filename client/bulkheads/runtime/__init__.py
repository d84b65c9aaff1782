"""Living in somebody else's process: forks, shutdown, background threads and monkey-patching.

Nothing here knows what a bulkhead is.
"""
