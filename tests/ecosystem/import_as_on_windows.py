"""Imports every module of the package without what only POSIX systems have."""

import builtins
import importlib
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import types

import pytest_dynworkflow

MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
LACKS = {
    os: "fork forkpty getuid killpg setsid register_at_fork O_CLOEXEC O_NOFOLLOW O_NONBLOCK "
    "O_DIRECTORY WNOHANG getpgid pread",
    signal: "SIGKILL SIGHUP SIGALRM SIGQUIT SIGSTOP SIGCHLD SIGPIPE pthread_kill",
    socket: "AF_UNIX send_fds recv_fds",
}
HAS = {
    os: {"name": "nt"},
    sys: {"platform": "win32"},
    subprocess: {"CREATE_NEW_PROCESS_GROUP": 0x200, "CREATE_NO_WINDOW": 0x8000000},
}
real_import = builtins.__import__


def as_on_windows(module):
    kept = dict(vars(module))
    for name in LACKS.get(module, "").split():
        del kept[name]
    return types.SimpleNamespace(**kept | HAS.get(module, {}))


def windows_import(name, namespace=None, *others, **keywords):
    """Libraries see the real system: they have Windows code of their own, which cannot run here."""
    module = real_import(name, namespace, *others, **keywords)
    if not (namespace or {}).get("__name__", "").startswith("pytest_dynworkflow"):
        return module
    if name in MODULES:
        raise ImportError(f"{namespace['__name__']} imports {name}")
    return as_on_windows(module) if module in LACKS | HAS else module


if __name__ == "__main__":
    builtins.__import__ = windows_import
    for found in pkgutil.walk_packages(pytest_dynworkflow.__path__, "pytest_dynworkflow."):
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
