"""The pool's keys and its Lua."""

from pathlib import Path

from bulkheads.transport.caller import Script

LUA = Path(__file__).with_name("lua")
_CORE = ("constants", "store", "pool", "tickets", "session")
# A full Redis must still take releases. The limits bound what a pool can add to it.
_HEADER = b"#!lua flags=allow-oom\n"
_MODULE = b"if name == '%b' then loaded[name] = (function()\n%bend)() end\n"
_REQUIRE = (
    b"function require(name)\nif loaded[name] then return loaded[name] end\n%breturn loaded[name]\nend\n"
)


def prefix_of(name: str) -> bytes:
    """The start of every key and channel of the pool `namespace/name`."""
    return f"bulkheads:{{{name}}}:".encode()


def keys_of(name: str) -> tuple[bytes, bytes]:
    return prefix_of(name) + b"state", prefix_of(name) + b"index"


def _shared_source() -> bytes:
    core = b"".join((LUA / "core" / f"{part}.lua").read_bytes() for part in _CORE)
    modules = b"".join(
        _MODULE % (file.stem.encode(), file.read_bytes()) for file in sorted(LUA.glob("modules/*.lua"))
    )
    return core + _REQUIRE % modules


SHARED_SOURCE = _shared_source()
"""What every script begins with: the core, and then `require` with the modules inside it."""

# Read now, because a process may have no descriptor to spare at its first call.
SCRIPTS = {file.stem: Script(_HEADER + SHARED_SOURCE + file.read_bytes()) for file in LUA.glob("*.lua")}
