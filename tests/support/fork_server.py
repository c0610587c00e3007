"""The Python that `forking.py` forks. Each order is four descriptors: what to run, and three pipes."""

import gc
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

LIBRARIES = [
    *(
        "click",
        "click.shell_completion",
        "dataclasses",
        "subprocess",
        "difflib",
        "shlex",
        "grpc",
        "grpc._channel",
    ),
    *("google.protobuf.json_format", "concurrent.futures.thread"),
]


def load_libraries():
    # It sets what grpc reads as it loads.
    import_module("blitz.transport")
    for name in LIBRARIES:
        import_module(name)
    for stub in pkgutil.iter_modules(import_module("blitz.v1").__path__):
        import_module(f"blitz.v1.{stub.name}")
    del sys.modules["blitz.transport"], sys.modules["blitz"].transport
    gc.freeze()


def bury(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_each_order(orders):
    """Returns only in a fork, with its order."""
    signal.signal(signal.SIGCHLD, bury)
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def run(order, code, out, err):
    if child := os.fork():
        os.write(code, b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    os.setsid()
    os.dup2(out, 1)
    os.dup2(err, 2)
    for descriptor in (code, out, err):
        os.close(descriptor)
    with os.fdopen(order) as file:
        wanted = json.load(file)
    os.chdir(wanted["cwd"])
    os.environ.clear()
    os.environ.update(wanted["env"])
    sys.argv = wanted["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    load_libraries()
    with socket.socket(fileno=int(sys.argv[1])) as orders:
        descriptors = fork_for_each_order(orders)
    run(*descriptors)
