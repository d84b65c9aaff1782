"""The pool's keys and its Lua."""

import re
from pathlib import Path

from bulkheads.transport.caller import Script

LUA = Path(__file__).with_name("lua")
_CORE = ("constants", "store", "pool", "tickets", "session")
# A full Redis must still take releases. The limits bound what a pool can add to it.
_HEADER = b"#!lua flags=allow-oom\n"
_MODULE = b"if wanted == '%b' then module = (function()\n%bend)() end\n"
_REQUIRE = b"""function require(wanted)
loaded = loaded or { index = nil, members = nil, queue = nil, records = nil, notices = nil }
local module = loaded[wanted]
if module then return module end
%bloaded[wanted] = module
return module
end
"""
_CONSTANT = re.compile(rb"^local ([A-Z_]+) = (?!KEYS)(.+)\n", re.MULTILINE)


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


def _inline_constants(source: bytes) -> bytes:
    """Lua has no constants, and each local that a function refers to costs an allocation at every call."""
    while constant := _CONSTANT.search(source):
        name, value = constant.groups()
        rest = re.sub(rb"\b%b\b" % name, b"(%b)" % value, source[constant.end() :])
        source = source[: constant.start()] + rest
    return source


SHARED_SOURCE = _shared_source()
"""What every script begins with: the core, and then `require` with the modules inside it."""

# Read now, because a process may have no descriptor to spare at its first call.
SCRIPTS = {
    file.stem: Script(_HEADER + _inline_constants(SHARED_SOURCE + file.read_bytes()))
    for file in LUA.glob("*.lua")
}
