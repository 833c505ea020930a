"""Run the benchmarks, after setting up what they need: python3 scripts/benchmark.py [SECTION ...]

The package is installed as a user would have it, apart from the development tools and from
LangGraph, whose pytest plugins would be timed too. So is another checkout that `--against` names.
"""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from environment import ROOT

WORK = ROOT / ".venv" / "benchmarks"


def installed(name, *requirements):
    python = WORK / name / "bin" / "python"
    if not python.exists():
        venv.create(WORK / name, with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
parser = argparse.ArgumentParser(add_help=False)
parser.add_argument("--against")
options, arguments = parser.parse_known_args()
if options.against is None:
    os.environ["LANGGRAPH_PYTHON"] = str(
        installed("langgraph", "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0")
    )
else:
    other = Path(shutil.which(options.against) or options.against).absolute()
    if other.is_dir():
        other = installed("other", other)
    arguments.append(f"--against={other}")
ours = installed("ours", ROOT)
sys.exit(subprocess.run([ours, "-m", "benchmarks", *arguments], cwd=ROOT, check=False).returncode)
