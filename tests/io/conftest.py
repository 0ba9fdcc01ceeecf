"""Fixtures that read a file through the command line, and stop before any simulation."""

import contextlib

import pytest
import typer.main

from jaxinv import api
from jaxinv.cli import data_commands
from jaxinv.engine import compile_cache


class CommandStoppedError(Exception):
    """Raised in place of the simulation."""


@pytest.fixture(scope="session")
def data_command():
    return typer.main.get_command(data_commands.app)


@pytest.fixture
def capture_api_call(data_command, monkeypatch):
    """Return a function that runs a command, and returns the arguments that it passes to the API."""

    def run_command(name, *arguments):
        calls = []

        def record_call(*positional, **keywords):
            calls.append((positional, keywords))
            raise CommandStoppedError

        monkeypatch.setattr(api, name, record_call)
        monkeypatch.setattr(compile_cache, "enable_cache", lambda: None)
        with contextlib.suppress(CommandStoppedError):
            data_command.main([name, *map(str, arguments)], standalone_mode=False)
        return calls[0]

    return run_command
