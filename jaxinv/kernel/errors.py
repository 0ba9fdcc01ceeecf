"""The errors of the kernel compiler."""


class UnsupportedOperationError(Exception):
    """The program has an operation or a dtype without a lowering rule. The message names it."""


class DeviceMismatchError(OSError):
    """A GPU computed other bits than the CPU for the same kernel and arguments."""
