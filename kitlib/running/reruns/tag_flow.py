"""From the tags of an instruction's sources to those of its results.

A register's twin has a tag for each of its bytes; a predicate's has one. An instruction that moves bytes moves their
tags, and a choice takes only what it chooses. Any other gives every byte of its result all the tags of its sources.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from kitlib.running.engine.codegen.emitter import Emitter
from kitlib.running.engine.codegen.ir import Value, join, unsigned
from kitlib.running.ptx.analysis.def_use import inputs_of
from kitlib.running.ptx.analysis.value_types import types_of
from kitlib.running.ptx.syntax import PRED, Instruction, Negated, Variable, leaves

TAG = unsigned(8)
Bytes = list[Value]
"""A tag for each byte of a value, from the lowest."""


def tags_of(emitter: Emitter, operand: Any, size: int) -> Bytes:
    """Of as many bytes as an instruction takes of a register, a constant or a vector of them."""
    if isinstance(operand, list):
        return [tag for part in operand for tag in tags_of(emitter, part, max(size // len(operand), 1))]
    operand = operand.predicate if isinstance(operand, Negated) else operand
    twin = emitter.frame.shadows.get(operand) if isinstance(operand, Variable) else None
    known = emitter.read(twin, unsigned(8 * twin.size)).split(TAG, min(twin.size, size)) if twin else []
    return known + [emitter.code.constant(TAG, 0)] * (size - len(known))


def set_tags(emitter: Emitter, operand: Any, tags: Bytes, is_signed: bool = False) -> None:
    """A register that is wider than the value is extended, as the value is."""
    if isinstance(operand, list):
        size = len(tags) // len(operand)
        for number, part in enumerate(operand):
            set_tags(emitter, part, tags[number * size :][:size], is_signed)
    elif isinstance(operand, Variable) and (twin := emitter.frame.shadows.get(operand)):
        filler = tags[-1] if is_signed else emitter.code.constant(TAG, 0)
        emitter.write(twin, join((tags + [filler] * twin.size)[: twin.size]))


def merged(emitter: Emitter, operands: Any) -> Value:
    """All the tags of all their bytes, as one."""
    twins = (emitter.frame.shadows.get(leaf) for leaf in leaves(operands) if isinstance(leaf, Variable))
    by_size: dict[int, Value] = {}
    for twin in filter(None, twins):
        tags = emitter.read(twin, unsigned(8 * twin.size))
        by_size[twin.size] = by_size[twin.size] | tags if twin.size in by_size else tags
    return reduce(operator.or_, map(fold, by_size.values()), emitter.code.constant(TAG, 0))


def fold(tags: Value) -> Value:
    while tags.type.bits > 8:
        tags = operator.or_(*tags.split(unsigned(tags.type.bits // 2), 2))
    return tags


def spread(tag: Value, size: int) -> Value:
    return tag.to(unsigned(8 * size)) * int.from_bytes(b"\1" * size)


def precise_tags(emitter: Emitter, instruction: Instruction) -> Bytes | None:
    """Of its result, if it is of those that do not mix all their sources."""
    types = types_of(instruction)
    rule = _RULES.get(instruction.opcode)
    is_plain = types and not {"v2", "v4", "sat", "pack"} & set(instruction.modifiers)
    return rule(emitter, instruction, types[-1].size, *inputs_of(instruction)) if rule and is_plain else None


def _move(emitter: Emitter, _: Instruction, size: int, source: Any) -> Bytes:
    return tags_of(emitter, source, size)


def _convert(emitter: Emitter, instruction: Instruction, size: int, source: Any, *_: Any) -> Bytes | None:
    target, given = types_of(instruction)
    if "f" in (target.kind, given.kind):
        return None
    tags = tags_of(emitter, source, size)
    return (tags + [tags[-1] if given.kind == "s" else emitter.code.constant(TAG, 0)] * target.size)[: target.size]


def _choose(emitter: Emitter, _: Instruction, size: int, one: Any, other: Any, condition: Any) -> Bytes:
    holds = emitter.read(condition, PRED)
    of_condition = merged(emitter, condition)
    pairs = zip(tags_of(emitter, one, size), tags_of(emitter, other, size), strict=True)
    return [holds.pick(if_true, if_false) | of_condition for if_true, if_false in pairs]


def _bitwise(emitter: Emitter, instruction: Instruction, size: int, *sources: Any) -> Bytes:
    """A defined byte of zeros decides an `and` alone, and one of ones an `or`."""
    columns = [tags_of(emitter, source, size) for source in sources]
    tags = [reduce(operator.or_, each) for each in zip(*columns, strict=True)]
    if instruction.opcode not in ("and", "or"):
        return tags
    deciding = 0 if instruction.opcode == "and" else -1
    for source, own in zip(sources, columns, strict=True):
        is_predicate = "pred" in instruction.modifiers
        parts = (
            [emitter.read(source, PRED)] if is_predicate else emitter.read(source, unsigned(8 * size)).split(TAG, size)
        )
        decides = [part.equals(deciding) & tag.equals(0) for part, tag in zip(parts, own, strict=True)]
        tags = [is_decided.pick(0, tag) for is_decided, tag in zip(decides, tags, strict=True)]
    return tags


def _bits_from(tags: Bytes, start: int, beyond: Value) -> Value:
    """The tag of the eight bits from this one on, which may lie outside the value."""
    zero = beyond.like(0)
    bytes_ = dict.fromkeys([start // 8, (start + 7) // 8])
    return reduce(operator.or_, (zero if at < 0 else tags[at] if at < len(tags) else beyond for at in bytes_))


def _shift(emitter: Emitter, instruction: Instruction, size: int, source: Any, amount: Any) -> Bytes | None:
    if not isinstance(amount, int):
        return None
    tags = tags_of(emitter, source, size)
    is_signed = any(each.kind == "s" for each in types_of(instruction))
    beyond = tags[-1] if is_signed else emitter.code.constant(TAG, 0)
    shift = -amount if instruction.opcode == "shl" else amount
    return [_bits_from(tags, 8 * byte + shift, beyond) for byte in range(size)]


def _extract(emitter: Emitter, _: Instruction, size: int, source: Any, start: Any, length: Any) -> Bytes | None:
    if not isinstance(start, int) or not isinstance(length, int):
        return None
    field = tags_of(emitter, source, size)[start // 8 : (start + length + 7) // 8]
    return [reduce(operator.or_, field, emitter.code.constant(TAG, 0))] * size


def _permute(emitter: Emitter, instruction: Instruction, _: int, low: Any, high: Any, selector: Any) -> Bytes | None:
    if not isinstance(selector, int) or len(instruction.modifiers) > 1:
        return None
    tags = tags_of(emitter, [low, high], 8)
    return [tags[selector >> 4 * byte & 7] for byte in range(4)]


def _multiply(
    emitter: Emitter, instruction: Instruction, size: int, one: Any, other: Any, *addend: Any
) -> Bytes | None:
    """An integer times a defined zero is zero. A float may be a NaN, and then is not."""
    if any(each.kind == "f" for each in types_of(instruction)):
        return None
    tags = [merged(emitter, factor) for factor in (one, other)]
    zeros = [
        emitter.read(each, unsigned(8 * size)).equals(0) & tag.equals(0)
        for each, tag in zip((one, other), tags, strict=True)
    ]
    tag = operator.or_(*zeros).pick(0, operator.or_(*tags)) | merged(emitter, list(addend))
    return [tag] * (2 * size if "wide" in instruction.modifiers else size)


_RULES: dict[str, Callable[..., Bytes | None]] = {
    "mov": _move,
    "cvt": _convert,
    "selp": _choose,
    "bfe": _extract,
    "prmt": _permute,
    **dict.fromkeys(["and", "or", "xor", "not"], _bitwise),
    **dict.fromkeys(["shl", "shr"], _shift),
    **dict.fromkeys(["mul", "mad"], _multiply),
}
