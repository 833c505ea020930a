"""Prints each section as Markdown, and puts it in its place in docs/benchmarks.md."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import features, real_clis, resume, scheduling
from benchmarks.lineup import SMOKE_DIVISOR, Install, Lineup

SECTIONS = {
    section.__name__.replace("_", "-"): section
    for module in (real_clis, resume, scheduling, features)
    for section in module.SECTIONS
}
SLOW = ("slow-model", "memory", "scale")
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
LIST_OTHER_PLUGINS = """
from importlib.metadata import entry_points
import pytest_dynworkflow
for plugin in entry_points(group="pytest11"):
    if plugin.module.partition(".")[0] not in ("pytest_dynworkflow", "xdist"):
        print(plugin.name)
"""


def other_plugins(python):
    return set(subprocess.check_output([python, "-Pc", LIST_OTHER_PLUGINS], text=True).split())


def other_install(python):
    """Return the install in this Python, without the pytest plugins that ours lacks."""
    try:
        extra = sorted(other_plugins(python) - other_plugins(sys.executable))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "strerror", "see the error above")
        parser.error(f"--against: {python} is no Python with pytest-dynworkflow ({reason})")
    if extra:
        print(f"Turned off in the other install: {', '.join(extra)}\n")
    return Install("other", python, tuple(f"-pno:{name}" for name in extra))


def markdown(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def write(name, table):
    marker = f"<!-- {name} -->\n"
    before, _, after = PAGE.read_text(encoding="utf-8").partition(marker)
    PAGE.write_text(before + marker + table + re.sub(r"\A(\|.*\n)*", "", after), encoding="utf-8")


parser = argparse.ArgumentParser(prog="benchmark.py")
parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
parser.add_argument(
    "--against",
    metavar="PYTHON",
    help="compare with the install in this Python, or with another checkout if it is a folder, "
    f"and run no peers; these then run only when named: {', '.join(SLOW)}",
)
parser.add_argument(
    "--smoke",
    action="store_true",
    help=f"only check that the benchmarks work: once each, at 1/{SMOKE_DIVISOR} of the size",
)
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
if options.write and (options.against or options.smoke):
    parser.error("--write needs the full figures beside the peers; drop --against and --smoke")

installs = [Install("this", sys.executable)]
by_default = list(SECTIONS)
if options.against:
    installs.append(other_install(options.against))
    by_default = [name for name in SECTIONS if name not in SLOW]

for name in options.sections or by_default:
    lineup = Lineup(installs, smoke=options.smoke)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        rows = list(SECTIONS[name](Path(folder), lineup))
    table = markdown(lineup.comparisons if options.against else rows)
    print(f"## {name}\n\n{table}", flush=True)
    if options.write:
        write(name, table)
