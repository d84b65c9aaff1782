"""The passwords of the bundled Redis, and the Secret that each client namespace gets.

A new password goes to three places, always in this order: the server's Secret, from which a Redis starts;
the running Redis; and the client's Secret. So whoever has a password can use it, whatever restarts.

`accounts`, `acl`, `settings` and `usage` do no I/O. `keeper` is the loop, and `commands` is what people run.
"""
