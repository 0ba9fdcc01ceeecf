"""Compile for an H100 on a machine without one, and analyse the optimised HLO. The programs cannot be run."""

import re
import tempfile
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import topologies

_KERNEL_OPCODES = ("fusion", "custom-call", "copy", "sort")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?(%\S+) = (.*?) ([a-z][a-z\-]*)\((.*)")


class ProgramAnalysis(NamedTuple):
    """Measurements of a compiled XLA program."""

    host_syncs: list[str]  # callbacks, and host or period loops with an unknown trip count
    kernel_count: int  # per period; the kernels of a nested loop count once
    traffic_bytes: int  # read and written by those kernels
    memory_bytes: int


class Instruction(NamedTuple):
    """One parsed HLO instruction. `suffix` is the text after the opcode's opening parenthesis."""

    name: str
    shape: str
    opcode: str
    suffix: str

    @property
    def byte_count(self):
        """The size of the result in bytes."""
        arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", self.shape)
        return sum(max(1, int(bits or 8) // 8) * prod(map(int, filter(None, axes.split(",")))) for bits, axes in arrays)

    @property
    def operands(self):
        """The names of the operands."""
        return re.findall(r"%[\w.\-]+", self.suffix.partition(")")[0])

    @property
    def op_name(self):
        """The `op_name` metadata, or the instruction's name if there is none."""
        return next(iter(re.findall(r'op_name="([^"]*)"', self.suffix)), self.name)

    def find_callees(self, *attributes):
        """Return the names of the computations that `attributes`, such as `body`, refer to."""
        return re.findall(rf"(?:{'|'.join(attributes)})=(%[\w.\-]+)", self.suffix)


@cache
def get_h100_sharding():
    """Return a sharding on a compile-only H100 device."""
    jax.devices()  # loads the plug-in
    target_config = Path(__file__).with_name("h100.txtpb").read_text()
    device = topologies.get_topology_desc("h100", "cuda", target_config=target_config, topology="1x1x1").devices[0]
    return jax.sharding.make_single_device_sharding(device)


def analyze_program(compile_with, arguments):
    """Compile for the shapes of `arguments` with `compile_with(shapes, xla_options)`, and return the analysis."""
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(jax.numpy.shape(leaf), jax.typeof(leaf).dtype, sharding=get_h100_sharding()),
        arguments,
    )
    with tempfile.TemporaryDirectory() as directory:
        compiled = compile_with(shapes, (("xla_dump_to", directory), ("xla_dump_hlo_as_text", True)))
        host_loops = _find_host_loops(Path(directory))
    computations = _parse_computations(compiled.as_text())
    memory = compiled.memory_analysis()
    loops = [
        instruction for body in computations.values() for instruction in body.values() if instruction.opcode == "while"
    ]
    period_loops = [loop for loop in loops if re.search(r"periods\)*/while$", loop.op_name)]
    unbounded_loops = [loop for loop in loops if "known_trip_count" not in loop.suffix]
    host_syncs = [loop.op_name for loop in unbounded_loops if loop.name in host_loops or loop in period_loops]
    host_syncs += re.findall(r'custom_call_target="(\w*callback\w*)"', compiled.as_text())
    kernel_bytes = max((list(_iterate_kernel_bytes(computations, loop)) for loop in period_loops), key=len, default=[])
    memory_bytes = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return ProgramAnalysis(host_syncs, len(kernel_bytes), sum(kernel_bytes), memory_bytes)


def _find_host_loops(directory):
    """Return the names of the loops outside any command buffer. Both dump files list the thunks in the same order."""
    (tree,) = [*directory.glob("*after_thunk_passes.txt")] or directory.glob("*thunk_sequence.txt")
    (metadata,) = directory.glob("*thunk_metadata.txt")
    names = re.findall(r'annotation: "([^"]*)"[^}]*}\s*thunk_kind: "kWhile"', metadata.read_text())
    outside_flags = []
    buffer_indent = None
    for indent, kind in re.findall(r"^( *)\d+: (k\w+)", tree.read_text(), re.M):
        if buffer_indent is None or len(indent) <= buffer_indent:
            buffer_indent = len(indent) if kind == "kCommandBuffer" else None
        outside_flags += [buffer_indent is None] * (kind == "kWhile")
    return {f"%{name}" for name, is_outside in zip(names, outside_flags, strict=True) if is_outside}


def _parse_computations(text):
    computations = {}
    for line in text.splitlines():
        if header := re.match(r"(?:ENTRY )?(%\S+) .*{$", line):
            body = computations[header[1]] = {}
        elif match := _INSTRUCTION.match(line):
            body[match[1]] = Instruction(*match.groups())
    return computations


def _iterate_kernel_bytes(computations, caller):
    """Yield the bytes that each kernel reads and writes. An array that is only sliced counts as its slices."""
    for body in map(computations.get, caller.find_callees("body", "condition", "calls")):
        for instruction in body.values():
            if instruction.opcode in _KERNEL_OPCODES:
                fused_instructions = [
                    part for name in instruction.find_callees("calls") for part in computations[name].values()
                ]
                bytes_read = [
                    _count_bytes_read(part, fused_instructions)
                    for part in fused_instructions
                    if part.opcode == "parameter"
                ]
                yield instruction.byte_count + sum(
                    bytes_read or (body[name].byte_count for name in instruction.operands)
                )
            elif instruction.opcode in ("while", "async-start", "call"):
                yield from _iterate_kernel_bytes(computations, instruction)


def _count_bytes_read(parameter, body):
    users = [instruction for instruction in body if parameter.name in instruction.operands]
    is_only_sliced = all(
        instruction.opcode in ("slice", "dynamic-slice", "gather") and instruction.operands[0] == parameter.name
        for instruction in users
    )
    return (
        min(parameter.byte_count, sum(instruction.byte_count for instruction in users))
        if is_only_sliced
        else parameter.byte_count
    )
