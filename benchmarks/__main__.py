"""Prints each section as Markdown, and puts it in its place in docs/benchmarks.md."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks import features, real_clis, scheduling

SECTIONS = {
    section.__name__.replace("_", "-"): section
    for module in (real_clis, scheduling, features)
    for section in module.SECTIONS
}
PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"

parser = argparse.ArgumentParser(prog="benchmark.py")
parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no section {min(unknown)}; choose from {', '.join(SECTIONS)}")

for name in options.sections or SECTIONS:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        rows = list(SECTIONS[name](Path(folder)))
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    table = "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)
    print(f"## {name}\n\n{table}", flush=True)
    if options.write:
        marker = f"<!-- {name} -->\n"
        before, _, after = PAGE.read_text(encoding="utf-8").partition(marker)
        PAGE.write_text(
            before + marker + table + re.sub(r"\A(\|.*\n)*", "", after), encoding="utf-8"
        )
