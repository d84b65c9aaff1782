"""Files read as kubectl and the API server read them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from bulkheads import Limits
from bulkheads.manifests import MAX_BYTES, ManifestError, read_manifests


def manifest(name, size, *more, namespace=None):
    lines = ["apiVersion: bulkheads.dev/v1", "kind: Bulkhead", "metadata:", f"  name: {name}"]
    lines += [f"  namespace: {namespace}"] if namespace else []
    return "\n".join([*lines, "spec:", f"  maxParallelization: {size}", *more, ""])


CLEAN = manifest("a", 10, "  lease: 1m  # caf\u00e9")
RESOURCE = yaml.safe_load(CLEAN)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "in.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifests([tmp_path / "in.yaml"], "shop").limits

    return read


SAVED_AS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "joined with BOMs": f"\ufeff{CLEAN}---\n\ufeff{CLEAN}\ufeff---\n{CLEAN}",
    "tab before a comment": CLEAN.replace("  #", "\t#"),
    "no last newline": CLEAN.rstrip(),
    "helm template": f"---\n# Source: empty.yaml\n---\n{CLEAN}---\n",
    "JSON with tabs": json.dumps(RESOURCE, indent="\t"),
    "list in a list": json.dumps({"kind": "List", "items": [{"kind": "BulkheadList", "items": [RESOURCE]}]}),
    "merge key": CLEAN + "  <<: {lease: 5s, maxQueueing: 0}\n",
    "odd values in other kinds": CLEAN + "---\n{apiVersion: v1, kind: ConfigMap, data: [=, 2027-13-45]}",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    assert read(SAVED_AS[form]) == {"shop/a": Limits(10, lease=60)}


WRONG = {
    "is given twice": CLEAN + "  maxParallelization: 99\n",
    "line 8: .* is a '---' missing": CLEAN + manifest("b", 1),
    "also declared, with other limits, at .*line 1": CLEAN + "---\n" + manifest("a", 1),
    "unknown field 'maxQueueing': check its spelling and indentation": CLEAN + "maxQueueing: 5\n",
    "unknown field 'maxQueuing'": CLEAN + "  maxQueuing: 5\n",
    "rates has the name 'a' more than once": CLEAN + "  rates: [&a {name: a, limit: 1, per: 1s}, *a]\n",
    r"rates\[0\]: the burst .* above": CLEAN + "  rates: [{name: a, limit: 1, per: 1s, burst: 2}]\n",
    "overrides has the key 'a' more than once": CLEAN + "  perKey: {overrides: [{key: a}, {key: a}]}\n",
    "metadata has an unknown field": CLEAN.replace("  name:", "  namespce: b\n  name:"),
    "must be bulkheads.dev/v1 and Bulkhead, not 'v1'": CLEAN.replace("bulkheads.dev/", ""),
    "and 'BulkHeads'": CLEAN.replace("Bulkhead", "BulkHeads"),
    "apiVersion and kind are required": "services: {}",
    "put it in quotes": manifest("2027", 1),
    "cannot contain '/'": manifest("shop/a", 1),
    "not a valid bulkhead name": manifest("A", 1),
    "not a valid namespace": manifest("a", 1, namespace="a.b"),
    "metadata.name is required": manifest("", 1),
    "spec is required": CLEAN.partition("spec:")[0],
    "expected a resource": "- a",
    "line 6: this is not valid YAML.*line 6 is indented with a tab": CLEAN.replace("  max", "\tmax"),
    "line 1 has a no-break space": CLEAN.replace("apiVersion: ", "apiVersion:\xa0"),
    "line 1 is a Markdown fence": f"```yaml\n{CLEAN}```\n",
    "line 1 is a // comment": "// limits\n" + json.dumps(RESOURCE, indent=2),
    "line 6 is a template": manifest("a", "{{ .Values.size }}"),
    "line 7: .*save the file as UTF-8": CLEAN.encode("latin-1"),
    "there is no Bulkhead": "# nothing\n",
    "constructor for the tag": "!!python/name:os.getcwd",
    "cannot be read": manifest("a", "!!bool 3"),
    "nested too deeply": "[" * 900 + "]" * 900,
    "character U.001B": CLEAN + "\x1b[0m",
    "more than 500,000 values": BOMB,
    "line 200: it is nested too deeply": "- &a0 []\n"
    + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(1200)),
    "contains itself": "&a {kind: List, items: [*a, *a]}",
    "undefined alias": manifest("a", "*size"),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_wrong_file_is_refused_with_its_cause(read, cause):
    with pytest.raises(ManifestError, match=cause) as caught:
        read(WRONG[cause])
    assert "in.yaml" in str(caught.value)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ManifestError, match=r"absent: No such file.*\n.*huge: .*larger than 32 MiB"):
        read_manifests([tmp_path / "absent", tmp_path / "huge"], "shop")


def aliased_lists(levels, item):
    """A small document that stands for 2**levels items."""
    inner = json.dumps(item)
    for level in range(levels):
        inner = f"{{kind: List, items: [&a{level} {inner}, *a{level}]}}"
    return f"---\n{inner}\n"


ALIASED_TEXT = f"- &a {'x' * 2**20}\n" + "- *a\n" * 2000
# Each is a function that gives the files, and then the cause.
EXCESSIVE = {
    "aliased Lists in many documents": (lambda: [aliased_lists(16, 0) * 40], "more than 4,000,000 values"),
    "a flat list": (lambda: ["[" + "0," * 15_000_000 + "]"], "a document has more than 500,000 values"),
    "a long text with many aliases": (lambda: [ALIASED_TEXT], "larger than 32 MiB"),
    "many large files": (lambda: ["#" * 2**23] * 5, "larger than 32 MiB"),
    "a mistake after many lines": (lambda: ["\n" * 30_000_000 + "\ta: ["], "is indented with a tab"),
    "deep nesting": (lambda: ["- " * 10**6], "nested too deeply"),
    "very many mistakes": (lambda: [aliased_lists(16, 0)], "stopped after 100 problems"),
}
CAPPED_COMMAND = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
runpy.run_module("bulkheads", run_name="__main__")
"""


@pytest.mark.parametrize("case", EXCESSIVE)
@pytest.mark.long
def test_excessive_input_is_refused_quickly_and_within_1_gib(tmp_path, shared_redis, case):
    make_files, cause = EXCESSIVE[case]
    for number, content in enumerate(make_files()):
        (tmp_path / f"{number}.yaml").write_text(content)
    arguments = ["apply", "--dry-run", "--redis-url", shared_redis.url, "-f", tmp_path]
    result = subprocess.run(
        [sys.executable, "-c", CAPPED_COMMAND, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert cause in result.stderr[-500:]


def test_the_limit_on_values_spans_files(tmp_path):
    quarter_million = "".join(BOMB.splitlines(keepends=True)[:16])
    for number in range(10, 30):
        (tmp_path / f"{number}.yaml").write_text(f"apiVersion: v1\nkind: ConfigMap\n{quarter_million}")
    with pytest.raises(ManifestError, match=r"^\S+25.yaml, line \d+: .*more than 4,000,000 values[^\n]*$"):
        read_manifests([tmp_path], "shop")


def test_2000_bulkheads_among_other_kinds_are_read(read):
    crd = (Path(__file__).parents[2] / "crds" / "bulkheads.yaml").read_text()
    documents = [manifest(f"n{number}", number) for number in range(2000)] + [crd] * 50
    assert len(read("---\n".join(documents))) == 2000


def test_a_directory_gives_its_yaml_and_json_files(tmp_path):
    for name, file in zip("abcd", ["a.yaml", "b.YML", "c.yaml.orig", "._d.yaml"], strict=True):
        (tmp_path / file).write_text(manifest(name, 1))
    assert list(read_manifests([tmp_path], "shop").limits) == ["shop/a", "shop/b"]


@pytest.mark.parametrize("form", ["yaml", "json"])
@pytest.mark.long
def test_what_kubectl_exports_can_be_read(api_server, namespace, read, form):
    api_server.kubectl("apply", "-n", namespace, "-f", "-", stdin=f"{CLEAN}---\n{manifest('b', 0)}")
    exported = api_server.kubectl("get", "bh", "-n", namespace, "-o", form, "--show-managed-fields").stdout
    assert read(exported) == {f"{namespace}/a": Limits(10, lease=60), f"{namespace}/b": Limits(0)}


SIZES = [
    *[
        "0",
        "1",
        "-1",
        "-0",
        "+7",
        "1000000",
        "1000001",
        "10.0",
        "1.5",
        "1e3",
        "1e+06",
        "1e7",
        "1_000",
        "1:30",
    ],
    *["010", "08", "0x10", "0o10", "0b11", '"10"', "true", "no", "null", "", "[]", "{}", "9" * 30, "'1,000'"],
]
DURATIONS = [
    *[
        "0",
        '"0"',
        '"00"',
        "0s",
        "-0s",
        "+30s",
        "-30s",
        "30",
        '"30"',
        "30S",
        "1d",
        '""',
        "null",
        "true",
        "'30 s'",
    ],
    *[
        ".5h",
        "30.s",
        "0.5h",
        "1m30s",
        "30s1m",
        "30s30s",
        "1h0",
        "5000ms",
        "5000000us",
        "5000000000ns",
        "1e1s",
    ],
    *[
        "5000000\u00b5s",
        "5000000\u03bcs",
        "\u0663\u0660s",
        '"30s\\n"',
        "999ms",
        "1s",
        "4999ms",
        "5s",
        "1h",
        "1h1ns",
    ],
    *[
        "4.9999999999s",
        "0.9999999999s",
        "1h0.9ns",
        "168h",
        "168h1ns",
        "720h",
        "720h1ns",
        "43200.0m",
        "9" * 20 + "h",
    ],
    *["0" * 29 + "30s", "0" * 30 + "30s"],
]
CHOICES = ["Shed", "Queue", "shed", "Enforce", "Observe", "OBSERVE", '""', "null", "0", "[Shed]"]
AMOUNTS = ["0", "1", "-1", "10", "11", "10.0", "1.5", "1e3", '"10"', "null", "1000000000000", "1000000000001"]
PERIODS = ["0", "9ms", "10ms", "9999999ns", "1m", "1d", "60", "744h", "744h1ns", "null"]
RATE_NAMES = ["a", "A.b_c-9", "-a", "a b", '""', "7", '"7"', '"a\\n"', "\u00e9", "a" * 63, "a" * 64, "null"]


def rate_list(names):
    return json.dumps([{"name": str(name), "limit": 1, "per": "1s"} for name in names])


RATES = [
    *[f"[{{name: a, limit: {amount}, per: 1s}}]" for amount in AMOUNTS],
    *[f"[{{name: a, limit: 10, per: 1s, burst: {amount}}}]" for amount in AMOUNTS],
    *[f"[{{name: a, limit: 1, per: {period}}}]" for period in PERIODS],
    *[f"[{{name: {name}, limit: 1, per: 1s}}]" for name in RATE_NAMES],
    *[rate_list(names) for names in ("", "aA", "aba", range(8), range(9))],
    *["null", "{}", "[null]", "[5]", "[{}]", "[{name: a, limit: 1, per: 1s, period: 1s}]"],
]
KEYS = ["a", '""', "7", '"7"', "no", "null", '"\\e[2J\\0 {a}"', "\U0001f600" * 512, "a" * 513]
OVERRIDES = [
    *[f"[{{key: {key}}}]" for key in KEYS],
    *[f"[{{key: a, share: {share}}}]" for share in ["0", "1", "1.5", "1000", "1001", "null"]],
    *[
        f"[{{key: a, {field}: {size}}}]"
        for field in ["maxParallelization", "maxQueueing"]
        for size in ["-1", "0", "1000000", "1000001"]
    ],
    *[f"[{{key: a, rates: {rates}}}]" for rates in RATES],
    *[json.dumps([{"key": str(key)} for key in keys]) for keys in ("aA", "aba", range(1000), range(1001))],
    *["[]", "null", "{}", "[null]", "[a]", "[{share: 2}]", "[{key: a, overrides: []}]"],
]
SPECS = [
    *[f"{{maxParallelization: {size} }}" for size in SIZES],
    *[f"{{maxParallelization: 1, maxQueueing: {size} }}" for size in SIZES],
    *[f"{{maxParallelization: 1, perKey: {{maxParallelization: {size} }}}}" for size in SIZES],
    *[
        f"{{maxParallelization: 1, perKey: {{maxParallelization: 2, maxQueueing: {size} }}}}"
        for size in SIZES
    ],
    *[
        f"{{maxParallelization: 1, {field}: {value}}}"
        for fields, values in [
            (["queueTimeout", "lease", "maxHold"], DURATIONS),
            (["maxPause"], ["0", '"0"', "0s", "-1s", "1d", "90s", "24h", "24h1ns", "null"]),
            (["order"], ["Arrival", "FairShare", "fairShare", '""', "null"]),
            (["rates"], RATES),
            (["perKey"], [f"{{rates: {rates}}}" for rates in RATES]),
            (["perKey"], [f"{{overrides: {overrides}}}" for overrides in OVERRIDES]),
            (["whileDraining", "mode"], CHOICES),
            (["perKey"], ["{}", "null", "2", "[]", "{maxQueueing: 1}", "{maxParallelization: 1, lease: 5s}"]),
            (["adaptive"], ["{}", "null", "true", "{floor: 1}"]),
            (["adaptive"], [f"{{minParallelization: {size} }}" for size in (0, 1, 1000000, 1000001, "null")]),
            (
                ["adaptive"],
                [f"{{latencyTolerancePercent: {n} }}" for n in (-1, 0, 100, 101, 1000, 1001, 1.25)],
            ),
            (["maxqueueing", "replicas"], ["1", "null"]),
        ]
        for field in fields
        for value in values
    ],
    *["{}", "null", "[]", "5", "{maxQueueing: 1}"],
]


def test_exactly_the_specs_that_the_api_server_accepts_are_accepted_with_the_same_values(api_server, read):
    header = "apiVersion: bulkheads.dev/v1\nkind: Bulkhead\n"
    documents = [f"{header}metadata: {{name: n{index}}}\nspec: {spec}\n" for index, spec in enumerate(SPECS)]
    command = (
        "create",
        "--dry-run=server",
        "--filename=-",
        r'--output=jsonpath={.metadata.name} {.spec}{"\n"}',
    )
    answer = api_server.kubectl(*command, stdin="---\n".join(documents), check=False)
    assert len(SPECS) / 4 < len(answer.stdout.splitlines()) < len(SPECS) * 3 / 4, answer.stderr

    theirs = {}
    for name, spec in (line.split(" ", 1) for line in answer.stdout.splitlines()):
        theirs[SPECS[int(name[1:])]] = Limits.from_spec(json.loads(spec))
    ours = {}
    for spec, document in zip(SPECS, documents, strict=True):
        try:
            (ours[spec],) = read(document).values()
        except ManifestError:
            continue
    assert ours == theirs
