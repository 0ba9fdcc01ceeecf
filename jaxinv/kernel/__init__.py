"""A compiler from a JAX function of one run to one fused kernel, with the same bits on every CPU and GPU.

    jaxpr --rules--> lazy tensors --fusion--> scalar graph --schedule, buffers--> procedure --emitter--> LLVM IR

It knows nothing of problems or policies.
"""

from jaxinv.kernel.errors import DeviceMismatchError, UnsupportedOperationError
from jaxinv.kernel.runtime import Kernel, compile_kernel, get_target

__all__ = ["DeviceMismatchError", "Kernel", "UnsupportedOperationError", "compile_kernel", "get_target"]
