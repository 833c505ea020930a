"""Limits that some CLIs have no switch for: on their commands, and on their file tools."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from pathlib import Path

from pytest_dynworkflow.agents.cli.call import CliCall, UnsafeCall, repository_root
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import run_process

LEADS_INSIDE = r"""
import { lstatSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, relative, resolve, sep } from "node:path";

function leadsInside(folder, path) {
  if (/^([~@]|file:)/.test(path)) return false;
  // `link/..` is one place to the system and another to a CLI that tidies the path first.
  const spellings = [
    isAbsolute(path) ? path : folder + sep + path,
    resolve(folder, path),
    resolve(folder, path.replace(/[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g, " ")),
  ];
  try {
    return spellings.every((existing) => {
      while (!lstatSync(existing, { throwIfNoEntry: false })) existing = dirname(existing);
      const route = relative(realpathSync.native(folder), realpathSync.native(existing));
      return !isAbsolute(route) && route.split(sep)[0] !== "..";
    });
  } catch {
    return false;
  }
}
"""
"""JavaScript for an extension that keeps a CLI's file tools in a folder, links included."""

_PROBE_SECONDS = 30.0


def sandbox_command(call: CliCall, scratch: Path) -> list[str]:
    """Return what to put in front of a CLI so that its commands cannot write to the project.

    The CLI itself runs inside, and needs the network and its home, so those stay open.
    Raises UnsafeCall where that cannot be done.
    """
    request = call.request
    program = _program()
    if problem := _why_unusable(program):
        raise UnsafeCall(
            f"its commands could change the real project unseen, because {problem}. Install "
            "bubblewrap on Linux, or use claude or codex for a shell. On a machine that is itself "
            'disposable, give the agent "options": {"sandbox": false}.'
        )
    project = request.agent.project or request.root
    writable = {
        repository_root(project, call.home): False,
        Path(request.root).resolve(): request.write,
        scratch.resolve(): True,
    }
    return _wrapper(program, dict(sorted(writable.items())))


def _program() -> str:
    name = "bwrap"
    if sys.platform == "darwin":
        name = "sandbox-exec"
    return shutil.which(name) or name


def _wrapper(program: str, writable: dict[Path, bool]) -> list[str]:
    """Return the sandbox's command line. A later folder wins over an earlier one that holds it."""
    words = [program]
    if sys.platform == "darwin":
        profile = "(version 1)(allow default)"
        for number, (folder, allowed) in enumerate(writable.items()):
            words += ["-D", f"F{number}={folder}"]
            verdict = "deny"
            if allowed:
                verdict = "allow"
            profile += f'({verdict} file-write* (subpath (param "F{number}")))'
        return [*words, "-p", profile]
    words += ["--dev-bind", "/", "/"]
    for folder, allowed in writable.items():
        if allowed:
            words += ["--bind", str(folder), str(folder)]
        else:
            words += ["--ro-bind", str(folder), str(folder)]
    return [*words, "--"]


@functools.cache
def _why_unusable(program: str) -> str | None:
    """Return why the sandbox does not work, if so. Containers often lack the right to use it."""
    argv = [*_wrapper(program, {}), "true"]
    try:
        done = run_process(argv, cwd=os.sep, env={"PATH": os.defpath}, timeout=_PROBE_SECONDS)
    except OSError:
        return f"{program} is not installed"
    if done.exit_code == 0:
        return None
    return f"{program} does not work here ({READABLE.decode(done.stderr).strip()})"
