"""One file's YAML or JSON documents, as plain data, or the reason why they cannot be read."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from bulkheads.manifests.budget import MAX_BYTES, Budget
from bulkheads.manifests.errors import ManifestError

STDIN = "-"

# Plain values as kubectl reads them. PyYAML's own rules take 1:30 for 90, 1e3 for text, and names for dates.
_PLAIN_VALUES = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": "[-+]?(0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F][0-9a-fA-F_]*|0o[0-7]+|0b[01][01_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_COMMON_MISTAKES = {
    r" *\t": "is indented with a tab: use spaces",
    r"[^#]*\xa0": "has a no-break space: use a plain one",
    r"\s*```": "is a Markdown fence: remove it",
    r"\s*//": "is a // comment: remove it",
    r"[^#]*\{\{": "is a template: render it first",
}


class _Loader(yaml.CSafeLoader):
    """PyYAML's safe loader over libyaml, which parses as kubectl does."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML keeps them on the class


for _tag, _pattern in _PLAIN_VALUES.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def label_of(source: str) -> str:
    return "stdin" if source == STDIN else source


def documents_in(source: str, budget: Budget) -> Iterator[tuple[str, Any]]:
    """Yield each document that is not empty, after a description of where it is. Raises ManifestError."""
    label, text = label_of(source), _read_text(source, budget)
    try:
        budget.charge_yaml(label, yaml.parse(text, _Loader))
        # No variable keeps one document's nodes, which are large, while the next one's are built.
        for number, document in map(_construct, yaml.compose_all(text, _Loader)):
            if document is not None:
                yield f"{label}, line {number}", document
    except ManifestError:
        raise
    except yaml.reader.ReaderError as error:
        raise ManifestError(f"{label}: YAML does not allow the character U+{error.character:04X}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = " ".join(filter(None, (error.problem, error.context)))
        advice = _advice(text, error.problem_mark.line) if error.problem_mark else ""
        raise ManifestError(f"{label}{line}: this is not valid YAML: {cause}{advice}") from None
    except (ValueError, LookupError, AttributeError) as error:
        # PyYAML raises all of these for a value that does not fit its explicit tag.
        raise ManifestError(f"{label}: it cannot be read: {error}") from None


def _read_text(source: str, budget: Budget) -> str:
    label = label_of(source)
    try:
        with open(0 if source == STDIN else source, "rb", closefd=source != STDIN) as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(f"{label}: {error.strerror}") from None
    budget.charge_bytes(label, len(content))
    try:
        # `cat *.yaml` leaves byte order marks in the middle, too.
        return content.decode(json.detect_encoding(content)).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ManifestError(
            f"{label}, line {line}: this is not Unicode text: save the file as UTF-8"
        ) from None


def _construct(node: yaml.Node) -> tuple[int, Any]:
    """Returns the number of the document's first line, and its data."""
    _refuse_repeated_keys(node)
    return node.start_mark.line + 1, _Loader("").construct_document(node)


def _refuse_repeated_keys(node: yaml.Node) -> None:
    """PyYAML would let the last one win, in silence."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    hint = "; is a '---' missing above it?" if key.value in ("apiVersion", "kind") else ""
                    problem = f"{key.value!r:.40} is given twice{hint}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
            _refuse_repeated_keys(value)


def _advice(text: str, index: int) -> str:
    """The parser may notice a mistake two lines late. No line is quoted, since it may hold a secret."""
    lines = enumerate(io.StringIO(text, newline=None), 1)
    for number, line in reversed(list(itertools.islice(lines, max(index - 2, 0), index + 1))):
        for pattern, advice in _COMMON_MISTAKES.items():
            if re.match(pattern, line):
                return f"; line {number} {advice}"
    return ""
