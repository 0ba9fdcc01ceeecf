"""The `jaxinv` command. Each command imports its dependencies lazily, so that `--help` is fast."""

import gc
import os
import signal
import sys

import typer

from jaxinv.cli import console, data_commands, sweeps
from jaxinv.errors import InputError
from jaxinv.out_of_memory import report_out_of_memory

app = typer.Typer(
    help="A batch simulator for inventory control and Bayesian learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(sweeps.app)
app.add_typer(data_commands.app)


def main() -> None:
    """Run the command. Invalid input exits with status 2 and an I/O error with 1, both without a traceback."""
    signal.signal(signal.SIGINT, _handle_interrupt)
    gc.set_threshold(100_000)  # imports, traces and figures allocate many objects but few reference cycles
    # A sweep has a worker for each core already, and idle BLAS threads spin. NumPy reads this when it is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    try:
        with report_out_of_memory("the command"):
            _run_command()
    except (InputError, OSError) as error:
        console.print_text(f"jaxinv: {error}", stderr=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # skips the full garbage collection at exit


def _run_command() -> None:
    """Diagnose a failed JAX start afterwards: it can occur anywhere, and some commands must not start JAX."""
    try:
        app(prog_name="jaxinv")
    except (AssertionError, RuntimeError):
        from jaxinv.engine.jax_backend import start_backend

        start_backend()  # raises an InputError if starting JAX is what failed
        raise


def _handle_interrupt(*_: object) -> None:
    """Exit immediately, since a compiled call cannot be cancelled. Writes are atomic, so no file is corrupted."""
    show_cursor = "\x1b[?25h" if os.isatty(2) else ""  # a progress bar hides the cursor
    os.write(
        2, f"{show_cursor}\njaxinv: interrupted. Run the same command to resume from the stored results.\n".encode()
    )
    os._exit(130)
