"""What the adapters for job queues share, and their private parts.

- A `Limit` is one decorated function.
- A `Delivery` is one message in one worker. Each queue implements it.
- An `Attempt` takes a delivery through the limits of its job.
- A `Turn` is its tries for one limit's permit. It ends with the permit, or with a `Deferral`.
"""
