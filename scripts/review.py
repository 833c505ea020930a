"""Review a folder with example_workflows/review_codebase.py, after setting up what that needs.

python3 scripts/review.py [FOLDER] --wf-agent ruff|claude|codex [pytest options]
"""

import os
import sys
from pathlib import Path

import environment

arguments = sys.argv[1:]
named = arguments and not arguments[0].startswith("-")
folder = Path(arguments.pop(0)).resolve() if named else environment.ROOT
if not folder.is_dir():
    sys.exit(f"{folder} is not a folder")
environment.install("ruff", "genai-prices")
here = environment.ROOT / "scripts" / "ruff_agent"
if "ruff" in arguments or "--wf-agent=ruff" in arguments:
    os.environ["PYTHONPATH"] = str(here)
    arguments = [f"--wf-agents={here / 'agents.json'}", "--wf-set=glob=**/*.py", *arguments]
    arguments = ["--wf-max-calls=100000", *arguments]
workflow = environment.ROOT / "example_workflows" / "review_codebase.py"
# The folder's own pytest settings and conftest.py are for its tests, and stay out of this run.
settings = ["-c", str(here / "pytest.ini"), f"--rootdir={folder}", "--noconftest"]
environment.run("pytest", str(workflow), *settings, "-n", "8", *arguments, cwd=folder)
