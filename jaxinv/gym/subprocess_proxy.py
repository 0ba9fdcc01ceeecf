"""Host an object in a new process. A forked process cannot use JAX: it inherits its parent's locks, but no threads."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar, cast

import cloudpickle

InstanceT = TypeVar("InstanceT")

_IMPORTING_PID = os.getpid()


def construct_fork_safe(cls: type[InstanceT], *arguments: object) -> InstanceT:
    """Return `cls(*arguments)` or, in a forked process, a proxy for such an instance in a new process."""
    if os.getpid() == _IMPORTING_PID:
        return cls(*arguments)
    return cast(InstanceT, _SubprocessProxy(cls, arguments))


class _SubprocessProxy:
    """Forwards method calls to a subprocess, which exits when the pipe closes.

    `multiprocessing` cannot start that process, because Gymnasium's workers are daemons.
    """

    def __init__(self, cls: type, arguments: tuple[object, ...]) -> None:
        self._pipe, child_pipe = Pipe()
        command = [sys.executable, "-c", f"import {__name__} as module; module.serve_requests({child_pipe.fileno()})"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = subprocess.Popen(command, pass_fds=[child_pipe.fileno()], env=environment)
        child_pipe.close()
        self._send_request(cloudpickle.dumps((cls, arguments)))

    def __getattr__(self, name: str) -> Callable[..., object]:
        return lambda *arguments: self._send_request(pickle.dumps((name, arguments)))

    def close(self) -> None:
        self._pipe.close()
        self._process.terminate()
        self._process.wait()

    def _send_request(self, request: bytes) -> object:
        self._pipe.send_bytes(request)
        response = self._pipe.recv()
        if isinstance(response, Exception):
            raise response
        return response


def serve_requests(file_descriptor: int) -> None:
    """Serve a proxy until its pipe closes. The first request constructs the instance, and the others call methods."""
    pipe = Connection(file_descriptor)
    instance = None
    with contextlib.suppress(EOFError, KeyboardInterrupt, ConnectionError):
        while request := pipe.recv_bytes():
            response = None
            try:
                callee, arguments = pickle.loads(request)
                if instance is None:
                    instance = callee(*arguments)
                else:
                    response = getattr(instance, callee)(*arguments)
            except Exception as error:  # noqa: BLE001 - the proxy raises it
                response = error
            pipe.send(response)
