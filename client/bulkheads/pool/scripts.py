"""The pool's keys and its Lua."""

import re
from pathlib import Path

from bulkheads.transport.caller import Script

LUA = Path(__file__).with_name("lua")
_CORE = ("constants", "store", "pool", "tickets", "session")
# A full Redis must still take releases. The limits bound what a pool can add to it.
_HEADER = b"#!lua flags=allow-oom\n"
_MODULE = b"if wanted == '%b' then module = (function()\n%bend)()\n"
_REQUIRE = b"""function require(wanted)
loaded = loaded or { index = nil, members = nil, queue = nil, records = nil, notices = nil }
local module = loaded[wanted]
if module then return module end
%bend
loaded[wanted] = module
return module
end
"""
_CONSTANT = re.compile(rb"^local ([A-Z_]+) = (?!KEYS)(.+)\n", re.MULTILINE)
_CONSTANT_NAME = re.compile(rb"[A-Z][A-Z_]+")


def prefix_of(name: str) -> bytes:
    """The start of every key and channel of the pool `namespace/name`."""
    return f"bulkheads:{{{name}}}:".encode()


def keys_of(name: str) -> tuple[bytes, bytes]:
    return prefix_of(name) + b"state", prefix_of(name) + b"index"


def _shared_source() -> bytes:
    core = b"".join((LUA / "core" / f"{part}.lua").read_bytes() for part in _CORE)
    modules = b"else".join(
        _MODULE % (file.stem.encode(), file.read_bytes()) for file in sorted(LUA.glob("modules/*.lua"))
    )
    return core + _REQUIRE % modules


def _inline_constants(source: bytes, values: dict[bytes, bytes]) -> bytes:
    """Lua has no constants, and each local that a function refers to costs an allocation at every call.

    `values` has those that are defined so far, and gains the ones in this source.
    """

    def value_of(name: re.Match[bytes]) -> bytes:
        return values.get(name[0], name[0])

    for name, value in _CONSTANT.findall(source):
        values[name] = b"(%b)" % _CONSTANT_NAME.sub(value_of, value)
    return _CONSTANT_NAME.sub(value_of, _CONSTANT.sub(b"", source))


def _build_scripts() -> dict[str, Script]:
    values: dict[bytes, bytes] = {}
    shared = _HEADER + _inline_constants(SHARED_SOURCE, values)
    return {
        file.stem: Script(shared + _inline_constants(file.read_bytes(), dict(values)))
        for file in LUA.glob("*.lua")
    }


SHARED_SOURCE = _shared_source()
"""What every script begins with: the core, and then `require` with the modules inside it."""

# Read now, because a process may have no descriptor to spare at its first call.
SCRIPTS = _build_scripts()
