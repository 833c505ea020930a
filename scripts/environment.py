"""Sets up `.venv` for the scripts beside this one. Needs only the standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")


def install(*requirements):
    """Install this project and `requirements`, unless that was done for this pyproject.toml."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"This needs Python 3.11 or newer, and {sys.executable} is older.")
    wanted = (ROOT / "pyproject.toml").read_bytes() + repr([ROOT, *requirements]).encode()
    stamp = VENV / f"installed-{hashlib.sha256(wanted).hexdigest()[:16]}"
    if stamp.exists():
        return
    print(f"Setting up {VENV} ...", flush=True)
    try:
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--editable", str(ROOT), *requirements], check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setting up failed, as shown above: {error}")
    stamp.touch()


def run(*arguments, cwd):
    """Run a module of the environment, and exit as it does."""
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}
    # Without compiled files, each of the many pytest runs would spend a second compiling.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    process = subprocess.Popen([PYTHON, "-P", "-m", *arguments], cwd=cwd, env=env)
    while True:
        try:
            sys.exit(process.wait())
        except KeyboardInterrupt:
            continue  # it got the Ctrl-C too, and is writing its reports
