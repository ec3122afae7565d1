"""Static checks of a pickle's opcodes, so that a small file cannot exhaust memory, time or stack."""

import io
import pickletools
from typing import Any, NamedTuple

from rlvisitor.analysis.core.errors import VisitorError

# A value takes an opcode to build it, one to memoise it, and often one to add it to its container.
OPCODES_PER_VALUE = 3
# Hashing a tuple recurses in C without a check.
MAX_TUPLE_DEPTH = 100

# An opcode's effect on the stack. Plain integers, because the loop compares them for every opcode.
_PUT, _GET, _PUSH, _COMBINE, _REPLACE, _UPDATE, _MARK, _POP, _DUP, _FRAME, _NO_EFFECT, _STOP = range(12)
_EFFECT_NAMES = {
    _PUT: "PUT BINPUT LONG_BINPUT MEMOIZE",
    _GET: "GET BINGET LONG_BINGET",
    # These build a container whose hash visits its items.
    _COMBINE: "TUPLE TUPLE1 TUPLE2 TUPLE3 FROZENSET",
    # These leave their first operand on the stack.
    _UPDATE: "APPEND APPENDS SETITEM SETITEMS ADDITEMS BUILD READONLY_BUFFER",
    _MARK: "MARK",
    _POP: "POP POP_MARK",
    _DUP: "DUP",
    _FRAME: "FRAME",
    _NO_EFFECT: "PROTO",
    _STOP: "STOP",
}
_EFFECTS = {name: effect for effect, names in _EFFECT_NAMES.items() for name in names.split()}
# These build an object of several hundred bytes from one byte of input.
_LARGE_OBJECTS = {"EMPTY_SET", "FROZENSET"}

_Extent = tuple[int, int]
"""The number of values that hashing an object visits, and their nesting depth."""
_SCALAR: _Extent = (1, 0)


class _Opcode(NamedTuple):
    effect: int
    argument_size: int
    """In bytes, or negative if it varies, as `pickletools.ArgumentDescriptor.n`."""
    operand_count: int
    """If `has_mark`, only the operands below the mark are counted."""
    has_mark: bool
    cost: int
    info: Any


def _describe_opcode(info: pickletools.OpcodeInfo) -> _Opcode:
    operands = info.stack_before
    has_mark = pickletools.markobject in operands
    return _Opcode(
        _EFFECTS.get(info.name, _REPLACE if operands else _PUSH),
        info.arg.n if info.arg else 0,
        operands.index(pickletools.markobject) if has_mark else len(operands),
        has_mark,
        OPCODES_PER_VALUE if info.name in _LARGE_OBJECTS else 1,
        info,
    )


# Exact tuples unpack faster than named ones.
_OPCODES = {ord(info.code): (*_describe_opcode(info),) for info in pickletools.opcodes}


def check_pickle_limits(file: io.BytesIO, max_values: int) -> None:
    """Simulate the unpickler's stack for the next pickle in `file`, then restore the file position.

    `pickletools.genops` decodes every argument, and alone takes longer than this loop.

    Raises:
        VisitorError: If loading the pickle would take memory or time out of proportion to `max_values`.
        ValueError, IndexError: If the pickle is malformed, or declares more bytes than it has.
    """
    stack: list[_Extent] = []
    marks: list[int] = []
    memo: list[_Extent] = []
    data, start = file.getvalue(), file.tell()
    offset, budget = start, OPCODES_PER_VALUE * max_values
    while budget >= 0:
        try:
            effect, size, operand_count, has_mark, cost, info = _OPCODES[data[offset]]
        except LookupError:
            raise ValueError(f"there is no valid opcode at byte {offset}") from None
        offset += 1
        budget -= cost
        if size < 0:
            file.seek(offset)
            argument = info.arg.reader(file)
            offset = file.tell()
        elif size and effect != _PUSH:
            argument = data[offset] if size == 1 else int.from_bytes(data[offset : offset + size], "little")
            offset += size
        else:
            argument = None
            offset += size
        if effect == _PUT:
            if argument is None or argument == len(memo):
                memo.append(stack[-1])
            elif 0 <= argument < len(memo) or (argument == 1 and not memo):
                # Some picklers count from 1.
                memo += [_SCALAR] * (argument + 1 - len(memo))
                memo[argument] = stack[-1]
            else:
                # The unpickler allocates its memo up to the index.
                raise ValueError(f"memo index {argument} follows only {len(memo)} entries")
        elif effect == _GET:
            stack.append(extent := memo[argument])
            budget -= extent[0] - 1
        elif effect == _PUSH:
            # Hashing an integer visits each of its digits.
            stack.append((1 + argument.bit_length() // 64, 0) if type(argument) is int else _SCALAR)
        elif effect == _MARK:
            marks.append(len(stack))
        elif effect == _POP and not has_mark and marks and marks[-1] == len(stack):
            marks.pop()
        elif effect in (_COMBINE, _REPLACE, _UPDATE, _POP):
            first_operand = (marks.pop() if has_mark else len(stack)) - operand_count
            if first_operand < (marks[-1] if marks else 0):
                raise ValueError(f"{info.name} lacks an operand")
            if effect == _COMBINE:
                stack[first_operand:] = (_combine_extents(stack[first_operand:]),)
            elif effect == _REPLACE:
                stack[first_operand:] = (_SCALAR,)
            else:
                del stack[first_operand + (effect == _UPDATE) :]
        elif effect == _DUP:
            stack.append(stack[-1])
            budget -= stack[-1][0] - 1
        elif effect == _FRAME and argument > len(data) - offset:
            raise ValueError(f"a frame of {argument} bytes passes the end of the data")
        elif effect == _STOP:
            file.seek(start)
            return
    raise VisitorError(f"the file contains a pickle of more than {max_values:,} values")


def _combine_extents(items: list[_Extent]) -> _Extent:
    size, depth = 1, 0
    for item_size, item_depth in items:
        size += item_size
        if item_depth > depth:
            depth = item_depth
    if depth >= MAX_TUPLE_DEPTH:
        raise VisitorError(f"the file contains a pickle with tuples nested more than {MAX_TUPLE_DEPTH} deep")
    return size, depth + 1
