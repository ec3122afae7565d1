"""Seeded property tests of the parsers of untrusted input. Run as a script, so that memory can be capped."""

import io
import pickle
import pickletools
import resource
import struct
import sys
import warnings
from collections import OrderedDict, deque
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rlvisitor import VisitorError
from rlvisitor.analysis.agents.sb3.run_config import read_run_config
from rlvisitor.analysis.core.safe_pickle import read_next_pickle
from rlvisitor.analysis.envs.argument_parsing import parse_arguments, parse_wrappers

MEMORY_CAP_BYTES = 500 << 20
fuzz_settings = settings(
    max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

VALID_VALUE = [
    OrderedDict(a=np.eye(2), b=np.float32(1)),
    deque([(1, "x")]),
    {frozenset({2}): b"y"},
    Path("z"),
]
VALID_PICKLES = [pickle.dumps(VALID_VALUE, protocol) for protocol in range(6)]
lengths = st.sampled_from([0, 1, 255, 2**28, 2**31 - 1, 2**32 - 1])
instructions = st.one_of(
    st.sampled_from([opcode.code.encode("latin-1") for opcode in pickletools.opcodes if opcode.arg is None]),
    st.sampled_from(
        [b"K\x01", b"h\x00", b"q\x00", b"\x8c\x01a", b"cnumpy\ndtype\n", b"ccollections\nOrderedDict\n"]
    ),
    st.builds(struct.pack, st.just("<cI"), st.sampled_from([b"r", b"j", b"X", b"B", b"T", b"\x8b"]), lengths),
    st.builds(struct.pack, st.just("<cQ"), st.sampled_from([b"\x8d", b"\x8e", b"\x95", b"\x96"]), lengths),
)
programs = st.lists(st.builds(bytes.__mul__, instructions, st.sampled_from([1, 1, 2, 300])), max_size=12)


@st.composite
def mutate_pickle(draw):
    data = draw(st.sampled_from(VALID_PICKLES))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = (
            data[:start]
            + draw(instructions | st.binary(max_size=2))
            + data[start + draw(st.integers(0, 2)) :]
        )
    return data


@fuzz_settings
@given(mutate_pickle() | programs.map(lambda program: b"\x80\x05N" + b"".join(program) + b"."))
@example(b"Nr" + struct.pack("<I", 2**28) + b".").via("a huge memo index")
@example(b"\x80\x05\x96" + struct.pack("<Q", 2**32) + b".").via("a declared length")
@example(b"})" + b"2\x86" * 64 + b"Ns.").via("a key that doubles 64 times")
@example(b"})" + b"\x85" * 500_000 + b"Ns.").via("a deeply nested key")
@example(b"(" + b"\x8f" * 2_900_000 + b"l.").via("a set for each byte")
@example(b"(" + b"ca\nb\n" * 400_000 + b"l.").via("a class for each global")
@example(b"(X" + struct.pack("<I", 10**6) + b"a" * 10**6 + b"q\x00" + b"h\x00Q" * 1000 + b"l.").via(
    "shared text"
)
def fuzz_pickles(data):
    try:
        read_next_pickle(io.BytesIO(data))
    except VisitorError as error:
        # Without the cap, the allocation would have succeeded.
        assert not isinstance(error.__cause__, MemoryError)


TOKENS = [
    *"()[]{}:,=-+'\"\\*. \n\0aé1",
    "dict(",
    "1e999",
    "1j",
    "9" * 400,
    "None",
    "b''",
    "...",
    "set()",
    "\ud800",
]
fragments = st.builds(str.__mul__, st.sampled_from(TOKENS), st.sampled_from([1, 1, 1, 1, 150, 20_000]))
literals = st.recursive(
    st.sampled_from(["1", "'a'", "None", "1e999", "1j", "b''", "[]", "...", f"{'9' * 400}+1j"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({},{})", "[{},{}]", "{{{}:{}}}", "{{{},{}}}", "dict(a={},**{})"]),
        inner,
        inner,
    ),
    max_leaves=6,
)
expressions = literals | st.lists(fragments, max_size=6).map("".join)


@fuzz_settings
@given(expressions, st.sampled_from(["{}", "a={}", "Wrapper(a={})"]))
def fuzz_options(expression, template):
    for parse in (parse_arguments, parse_wrappers):
        with suppress(VisitorError):
            parse(template.format(expression))


CONFIG_KEYS = [
    "env",
    "env_kwargs",
    "eval_env_kwargs",
    "normalize",
    "frame_stack",
    "env_wrapper",
    "vec_env_wrapper",
]
yaml_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.dates() | st.binary(max_size=2) | literals,
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(st.none() | literals, inner)
    ),
    max_leaves=4,
)
ALIASES = "\n  - &a0 {k: 1}" + "".join(f"\n  - &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60))


@fuzz_settings
@given(
    file_name=st.sampled_from(["args.yml", "config.yml", "env_kwargs.yml"]),
    key=st.sampled_from(CONFIG_KEYS),
    text=(yaml_values | expressions.map(lambda text: text[:25_000])).map(yaml.dump) | literals,
)
@example(file_name="config.yml", key="env_kwargs", text=ALIASES)
def fuzz_configs(directory, file_name, key, text):
    indented_text = text.removesuffix("...\n").replace("\n", "\n  ")
    (file := directory / file_name).write_text(f"{key}:\n  {indented_text}", encoding="utf-8")
    try:
        read_run_config(directory)
    except VisitorError as error:
        assert file_name in str(error)
    finally:
        file.unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    limit = psutil.Process().memory_info().vms + MEMORY_CAP_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    name, directory = sys.argv[1:]
    {"pickles": fuzz_pickles, "options": fuzz_options, "configs": lambda: fuzz_configs(Path(directory))}[
        name
    ]()
