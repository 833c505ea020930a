"""Run the tests, after setting up what they need: python3 scripts/test.py [--all] [pytest options]

`--all` adds the tests that need more than Python and git on PATH; `.ci/run` installs all of that.
It also repeats each test of the engine with every kind of workers.
"""

import sys
import tomllib

import environment

project = tomllib.loads((environment.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
environment.install(*project["dependency-groups"]["dev"])
marks = "not local_model"
if "--all" not in sys.argv:
    marks += " and not external and not extra_mode"
arguments = [argument for argument in sys.argv[1:] if argument != "--all"]
environment.run(
    "pytest", "-n", "auto", "--dist=worksteal", "-m", marks, *arguments, cwd=environment.ROOT
)
