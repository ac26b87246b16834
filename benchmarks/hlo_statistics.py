"""Kernel launches and memory traffic, read from the text of a compiled GPU program."""

import collections
import math
import re

KERNEL_OPCODES = {"fusion", "custom-call", "copy", "sort", "convolution"}
COMPUTATION = re.compile(r"^(ENTRY )?(%\S+)[^\n]* \{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%\S+) = (.+?) ([a-z-]+)\((.*?)\)(.*)$", re.MULTILINE)
ARRAY = re.compile(r"\b(?:[a-z]+(\d+)\w*|pred)\[([\d,]*)\]")
NAME = re.compile(r"%[\w.-]+")


def count_bytes(shape: str) -> int:
    """Returns the size of an array or tuple, such as `(f32[2,3], pred[4])`."""
    return sum(
        int(bits or 8) * math.prod(map(int, re.findall(r"\d+", dimensions))) // 8
        for bits, dimensions in ARRAY.findall(shape)
    )


def count_launches(text: str) -> collections.Counter[str]:
    """Returns the `launches`, `bytes` and `unbounded_loops` of one call.

    A loop's body counts once an iteration, or once if its trip count is not known. Every branch
    of a conditional counts. The bytes are those of each kernel's operands and results, so they are
    an upper bound where a kernel reads only a slice.
    """
    bodies = {"entry" if entry else name: body for entry, name, body in COMPUTATION.findall(text)}

    def visit(name: str) -> collections.Counter[str]:
        instructions = INSTRUCTION.findall(bodies[name])
        sizes = {result: count_bytes(shape) for result, shape, *_ in instructions}
        totals: collections.Counter[str] = collections.Counter()
        for result, _, opcode, operands, attributes in instructions:
            if opcode in KERNEL_OPCODES:
                totals["launches"] += 1
                totals["bytes"] += sum(sizes.get(x, 0) for x in [result, *NAME.findall(operands)])
            elif opcode == "while":
                trip_counts = re.findall(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                totals["unbounded_loops"] += not trip_counts
                (body,) = re.findall(r"body=(%[\w.-]+)", attributes)
                for key, value in visit(body).items():
                    totals[key] += value * int(trip_counts[0] if trip_counts else 1)
            elif opcode in ("call", "conditional"):
                for callee in bodies.keys() & NAME.findall(attributes.partition("metadata=")[0]):
                    totals.update(visit(callee))
        return totals

    return visit("entry")
