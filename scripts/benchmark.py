"""Run the benchmarks, after setting up what they need: python3 scripts/benchmark.py [SECTION ...]

The package is installed as a user would have it, apart from the development tools and from
LangGraph, whose pytest plugins would be timed too.
"""

import os
import subprocess
import sys
import venv

from environment import ROOT

WORK = ROOT / ".venv" / "benchmarks"


def installed(name, *requirements):
    python = WORK / name / "bin" / "python"
    if not python.exists():
        venv.create(WORK / name, with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["LANGGRAPH_PYTHON"] = str(
    installed("langgraph", "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0")
)
ours = installed("ours", ROOT)
sys.exit(
    subprocess.run([ours, "-m", "benchmarks", *sys.argv[1:]], cwd=ROOT, check=False).returncode
)
