"""Any input to `load` or `from_vinecopulib` gives a model or a clear error, in bounded time and memory."""

import base64
import contextlib
import copy
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcop as jc
from jaxcop.storage.files import _checksum

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
FIXTURES = Path(__file__).parent / "fixtures"
EXAMPLES = int(os.environ.get("JAXCOP_FUZZ_EXAMPLES", "120"))
ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    10**9,
    10**30,
    0.5,
    1e308,
    float("nan"),
    "",
    "AAAA",
    "frank",
    "TLL",
    "kernel",
    "vine",
    [],
    {},
    [2, 2],
    [[]],
    [0.5],
    [10**9, 10**9],
    ["a"],
]
PEER_VINE = jc.interop.to_vinecopulib(
    jc.Vine(
        jc.Structure.cvine([2, 0, 1]),
        [[jc.pairs.Student(0.5, 4), jc.pairs.Clayton(2, 90)], [jc.pairs.TLL(np.ones((3, 3)))]],
    )
)


@contextlib.contextmanager
def capped(seconds=20, gigabytes=1):
    import resource

    def expire(*_):
        raise TimeoutError

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGALRM, expire)
    resource.setrlimit(
        resource.RLIMIT_DATA, (psutil.Process().memory_info().data + gigabytes * 2**30, limits[1])
    )
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def test_the_caps_bite():
    with pytest.raises(MemoryError), capped():
        np.empty(2**31, np.uint8)
    with pytest.raises(TimeoutError), capped(seconds=1):
        signal.pause()


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate(record, data):
    """Replace, drop or transplant an entry, or change a number inside an array."""
    for _ in range(data.draw(st.integers(1, 2))):
        if not (found := list(places(record))):
            return
        (node, key), (donor, other) = (found[data.draw(st.integers(0, len(found) - 1))] for _ in range(2))
        move = data.draw(st.sampled_from(["replace", "replace", "drop", "transplant"]))
        if key == "data" and isinstance(node[key], str) and len(node[key]) > 4 and move == "replace":
            with contextlib.suppress(ValueError, TypeError, KeyError):
                values = np.frombuffer(base64.b64decode(node[key]), node["dtype"]).copy()
                choices = [-1, 0, 1, 2, 90, 2**31 - 1] + [np.nan, np.inf] * (values.dtype.kind == "f")
                values[data.draw(st.integers(0, len(values) - 1))] = data.draw(st.sampled_from(choices))
                node[key] = base64.b64encode(values.tobytes()).decode()
        elif move == "drop":
            del node[key]
        else:
            node[key] = copy.deepcopy(
                donor[other] if move == "transplant" else data.draw(st.sampled_from(ODD))
            )


def assert_loads_or_explains(read, *phrases):
    with capped():
        try:
            model = read()
        except ValueError as error:
            message = str(error)
        else:
            assert repr(model)
            return
    assert any(phrase in message for phrase in phrases)
    assert len(message) < 1000


@pytest.mark.parametrize(
    "name", sorted(path.name for path in FIXTURES.glob("*.json") if "outputs" not in path.stem)
)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_altered_records_with_a_valid_checksum(tmp_path, name, data):
    document, path = json.loads((FIXTURES / name).read_text()), tmp_path / "model.json"
    mutate(document["model"], data)
    path.write_text(json.dumps(document | {"sha256": _checksum(document["model"])}))
    assert_loads_or_explains(lambda: jc.load(path), "is damaged")


@settings(max_examples=4 * EXAMPLES)
@given(data=st.data())
def test_altered_vinecopulib_records(data):
    mutate(record := json.loads(PEER_VINE), data)
    assert_loads_or_explains(lambda: jc.interop.from_vinecopulib(json.dumps(record)), "not the JSON text")


@settings(max_examples=EXAMPLES)
@given(place=st.integers(0, 700), length=st.integers(0, 40), inserted=st.binary(max_size=8))
def test_altered_bytes(tmp_path, place, length, inserted):
    ours, theirs = (
        content[:place] + inserted + content[place + length :]
        for content in ((FIXTURES / "v1_structure.json").read_bytes(), PEER_VINE.encode())
    )
    (tmp_path / "model.json").write_bytes(ours)
    assert_loads_or_explains(
        lambda: jc.load(tmp_path / "model.json"), "damaged", "not a jaxcop model", "Upgrade"
    )
    assert_loads_or_explains(lambda: jc.interop.from_vinecopulib(theirs), "not the JSON text")
