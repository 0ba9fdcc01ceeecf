"""Run the command line in a process that is forked from a server, which imports jaxinv once for all tests."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

import jax

from jaxinv.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "jaxinv.engine.verify", "jaxinv.engine.slurm", "jaxinv.results"])
_CACHE_SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)


class ForkedCommand:
    """A running `jaxinv` command. It shares the test session's compilation cache."""

    def __init__(self, *arguments, env=None):
        self._arguments = list(map(str, arguments))
        self._output_files = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        environment = dict(env or os.environ)
        jax_settings = {name: jax.config.values[name] for name in _CACHE_SETTINGS}
        jax_settings["jax_platforms"] = environment.get("JAX_PLATFORMS")  # JAX has read the server's environment
        output_paths = [file.name for file in self._output_files]
        self._process = _CONTEXT.Process(
            target=_run_main, args=(self._arguments, environment, jax_settings, output_paths), daemon=True
        )
        self._process.start()

    def send_signal(self, signal_number):
        os.kill(self._process.pid, signal_number)

    def wait(self):
        """Return a `subprocess.CompletedProcess` once the command has exited."""
        self._process.join()
        with self._output_files[0] as stdout, self._output_files[1] as stderr:
            return subprocess.CompletedProcess(self._arguments, self._process.exitcode, stdout.read(), stderr.read())


def run_forked_cli(*arguments, env=None):
    return ForkedCommand(*arguments, env=env).wait()


def _run_main(arguments, environment, jax_settings, output_paths):
    for descriptor, path in enumerate(output_paths, start=1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    for name, value in jax_settings.items():
        jax.config.update(name, value)
    sys.argv = ["jaxinv", *arguments]
    main()
