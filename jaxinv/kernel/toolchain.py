"""LLVM, through llvmlite, and the cache of what it generates."""

import contextlib
import hashlib
import threading
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jax
import llvmlite
import llvmlite.binding as llvm

from jaxinv.files import open_atomic_file

CACHE_SUFFIX = "-kernel"
_OPTION_LOCK = threading.Lock()


@cache
def initialize_llvm() -> None:
    """Initialise LLVM's targets, once."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def parse_module(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The graph has already removed common subexpressions, invariants and dead code, so no IR pass runs."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return module


def emit_in_source_order(text: str, machine: llvm.TargetMachine) -> bytes:
    """Return object code whose instructions are in the order of the IR.

    The vectors of one value are then adjacent, and hide each other's latency. LLVM's scheduler separates them to save
    registers, which halves the speed of long dependency chains. Its switch is global, so it is restored afterwards.
    """
    module = parse_module(text, machine)
    with _OPTION_LOCK:
        llvm.set_option("jaxinv", "-enable-misched=false")
        try:
            return bytes(machine.emit_object(module))
        finally:
            llvm.set_option("jaxinv", "-enable-misched=true")


def load_or_compile(text: str, target: str, compile_text: Callable[[], bytes]) -> bytes:
    """Return the code for some IR. It is kept in JAX's persistent cache directory, if a local one is set."""
    directory = jax.config.jax_compilation_cache_dir
    if not directory or "://" in directory:
        return compile_text()
    key = hashlib.sha256(f"{llvmlite.__version__}\n{target}\n{text}".encode()).hexdigest()
    path = Path(directory, key + CACHE_SUFFIX)
    with contextlib.suppress(OSError, zlib.error):  # zlib's checksum rejects a damaged entry
        return zlib.decompress(path.read_bytes())
    code = compile_text()
    with contextlib.suppress(OSError):  # a full or read-only cache only costs compiles
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic_file(path) as file:
            file.write(zlib.compress(code))
    return code
