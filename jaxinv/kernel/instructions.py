"""The text of LLVM's types, constants and arithmetic instructions."""

import struct

import numpy as np

from jaxinv.kernel.graph import GraphNode

_INTEGER_OPCODES = {  # signed, unsigned
    "div": ("sdiv", "udiv"),
    "rem": ("srem", "urem"),
    "shift_left": ("shl", "shl"),
    "shift_right": ("ashr", "lshr"),
}
_FLOAT_INTRINSICS = {name: name for name in ("fma", "sqrt", "floor", "ceil", "roundeven")}
_FLOAT_INTRINSICS |= {"abs": "fabs", "min": "minimum", "max": "maximum"}


def format_type(dtype: np.dtype, lane_count: int = 1) -> str:
    """Return the LLVM type of a scalar, or of a vector of `lane_count`."""
    if dtype.kind == "f":
        scalar = "float" if dtype.itemsize == 4 else "double"
    else:
        scalar = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return scalar if lane_count == 1 else f"<{lane_count} x {scalar}>"


def format_type_suffix(dtype: np.dtype, lane_count: int) -> str:
    """Return a type as it appears in an intrinsic's name."""
    scalar = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return scalar if lane_count == 1 else f"v{lane_count}{scalar}"


def format_constant(node: GraphNode, lane_count: int = 1) -> str:
    """Return the LLVM literal of a constant node."""
    # LLVM reads also a float32 as the bits of a float64.
    text = "0x" + struct.pack(">d", node.value).hex().upper() if node.dtype.kind == "f" else str(node.value).lower()
    return text if lane_count == 1 else f"splat ({format_type(node.dtype)} {text})"


def format_table(name: str, values: np.ndarray, address_space: str) -> str:
    """Return the LLVM definition of a global array that holds `values`."""
    escaped = "\\" + values.tobytes().hex("\\")
    return f'{name} = private unnamed_addr{address_space} constant [{values.nbytes} x i8] c"{escaped}", align 8'


def get_intrinsic(operation: str, dtype: np.dtype) -> str | None:
    """Return the name of the intrinsic that implements an operation, if it has no instruction."""
    if dtype.kind == "f":
        return _FLOAT_INTRINSICS.get(operation)
    return ("s" if dtype.kind == "i" else "u") + operation if operation in ("min", "max") else None


def get_opcode(operation: str, dtype: np.dtype) -> str:
    """Return the opcode of a unary or binary operation, or of a comparison."""
    is_signed = dtype.kind == "i"
    if operation in ("eq", "ne"):
        return {"eq": "fcmp oeq", "ne": "fcmp une"}[operation] if dtype.kind == "f" else f"icmp {operation}"
    if operation in ("lt", "le", "gt", "ge"):
        return f"fcmp o{operation}" if dtype.kind == "f" else f"icmp {'s' if is_signed else 'u'}{operation}"
    if dtype.kind == "f":
        return f"f{operation}"
    return _INTEGER_OPCODES[operation][not is_signed] if operation in _INTEGER_OPCODES else operation


def get_conversion_opcode(source: np.dtype, destination: np.dtype) -> str:
    """The destination is not Boolean."""
    if source.kind == "f" == destination.kind:
        return "fpext" if source.itemsize < destination.itemsize else "fptrunc"
    if source.kind == "f":
        return "fptosi" if destination.kind == "i" else "fptoui"
    if destination.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if source.kind == "b" or source.itemsize < destination.itemsize:
        return "sext" if source.kind == "i" else "zext"
    return "bitcast" if source.itemsize == destination.itemsize else "trunc"
