"""`bulkheads proxy`. Only `command` and `settings` may be imported without aiohttp."""
