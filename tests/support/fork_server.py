"""The Python that `forking.py` forks: `fork_server.py SOCKET blitz|blitzd`.

Each order is four descriptors: what to run, and three pipes. A client's may have a fifth, the socket of the
server that is to fork any daemon that it starts.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module

LIBRARIES = [
    *(
        "click",
        "click.shell_completion",
        "dataclasses",
        "difflib",
        "shlex",
        "grpc",
        "grpc._channel",
    ),
    *("google.protobuf.json_format", "concurrent.futures.thread"),
]
ON_DEMAND = [sys.executable, "-P", "-m", "blitzd", "--on-demand"]
USUAL = {"LANG": "C.UTF-8", "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
# Python and its libraries read these as they load, so a fork comes too late to change them.
_READ_EARLY = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_", "GRPC_", "PROTOCOL_BUFFERS_", "SSL_")


def can_fork(env):
    # On macOS, the system's own libraries may not be used after a fork.
    return sys.platform == "linux" and {n: v for n, v in env.items() if n.startswith(_READ_EARLY)} == USUAL


def send_order(server, argv, env, cwd, pipes, *more):
    """Closes the pipes, which take the exit code, stdout and stderr."""
    with tempfile.TemporaryFile("w+") as file:
        json.dump({"argv": argv, "env": env, "cwd": cwd}, file, default=os.fsdecode)
        file.seek(0)
        socket.send_fds(server, [b"."], [file.fileno(), *pipes, *more])
    for descriptor in set(pipes):
        os.close(descriptor)


def run_order(server, argv, env, cwd, *more):
    """As `subprocess.run`, with stderr sent to stdout."""
    (code, its_code), (out, its_out) = os.pipe(), os.pipe()
    send_order(server, argv, env, cwd, [its_code, its_out, its_out], *more)
    with os.fdopen(code) as code, os.fdopen(out, "rb") as out:
        output = out.read()
        return subprocess.CompletedProcess(argv, int(code.read()), output)


def load_libraries(program):
    gc.disable()
    # It sets what grpc reads as it loads.
    import_module("blitz.transport")
    for name in LIBRARIES:
        import_module(name)
    for stub in pkgutil.iter_modules(import_module("blitz.v1").__path__):
        import_module(f"blitz.v1.{stub.name}")
    if program == "blitzd":
        for name in ("main", "reaping", "server"):
            import_module(f"blitzd.daemon.{name}")
        import_module("aiohttp")
    del sys.modules["blitz.transport"], sys.modules["blitz"].transport
    gc.freeze()
    gc.enable()


def bury(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_each_order(orders):
    """Returns only in a fork, with its order."""
    signal.signal(signal.SIGCHLD, bury)
    while descriptors := socket.recv_fds(orders, 1, 5)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def take_order(order, code, out, err):
    """Returns in the process that is to run it, with its command."""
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
    return wanted["argv"]


def run_client(argv, daemons=None):
    really_run = subprocess.run

    def run(command, **options):
        if command == ON_DEMAND and can_fork(options["env"]):
            return run_order(server, command, options["env"], options["cwd"])
        return really_run(command, **options)

    if daemons is not None:
        os.set_inheritable(daemons, False)
        server, subprocess.run = socket.socket(fileno=daemons), run
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


class Exec(BaseException):
    """Unwinds the program that runs, so that another may run in its process."""


def run_daemon(command):
    """The launcher, the supervisor and each daemon run as ever, but for the `exec` between them."""

    def execv(_, command):
        raise Exec(command)

    def posix_spawn(_, command, env, *, file_actions):
        if pid := os.fork():
            return pid
        for _, descriptor, target in file_actions:
            os.dup2(descriptor, target)
        raise Exec(command)

    real = os.execv, os.posix_spawn
    while True:
        os.execv, os.posix_spawn = real if "--supervised" in command[:5] else (execv, posix_spawn)
        try:
            match command:
                case [_, "-P", "-m", module, *arguments]:
                    sys.argv = [module, *arguments]
                    return runpy.run_module(module, run_name="__main__", alter_sys=True)
                case [_, "-I", "-S", script, *arguments]:
                    sys.argv = [script, *arguments]
                    return runpy.run_path(script, run_name="__main__")
            sys.exit(f"fork_server.py can't run {command}")
        except Exec as replaced:
            [command] = replaced.args
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))


def leave(codes):
    """Threads and exit handlers are done. Freeing each object would only copy the pages that it shares."""
    with suppress(OSError, ValueError):
        if codes and isinstance(codes[0], int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])


if __name__ == "__main__":
    _, number, program = sys.argv
    # The first to be registered is the last to run.
    atexit.register(leave, codes := [])
    load_libraries(program)
    with socket.socket(fileno=int(number)) as orders:
        descriptors = fork_for_each_order(orders)
    command = take_order(*descriptors[:4])
    try:
        (run_daemon if program == "blitzd" else run_client)(command, *descriptors[4:])
        sys.exit(0)
    except SystemExit as end:
        codes.append(end.code)
        raise
