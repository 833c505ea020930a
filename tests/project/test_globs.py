import random
from fnmatch import fnmatchcase

import pytest

from pytest_dynworkflow.project.globs import matcher


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("*.py", ["a.py", ".a.py", "new\nline.py"], ["src/a.py", "a.pyc"]),
        ("**/*.py", ["a.py", "src/deep/a.py"], ["a.txt"]),
        ("src/*", ["src/a"], ["src/deep/a", "src"]),
        ("src/**", ["src/a", "src/deep/a"], ["srcs/a"]),
        ("./src/", ["src/deep/a", "src"], ["srcs/a", "x/src/a"]),
        ("*/tests", ["a/tests/x.py"], ["tests/x.py"]),
        ("{a,b/{c,d}}.{js,ts}", ["a.js", "b/d.ts"], ["b.js"]),
        ("pages/[id].tsx", ["pages/[id].tsx", "pages/i.tsx"], ["pages/x.tsx"]),
        ("[!a-c]?", ["dx"], ["ax", "/x", "d/"]),
        ("[z-a", ["[z-a"], ["z"]),
        (".", ["a/b"], []),
    ],
)
def test_patterns(glob, matching, others):
    assert list(filter(matcher([glob]), matching + others)) == matching


def test_one_name_matches_as_in_fnmatch_and_no_pattern_crashes():
    chance = random.Random(1)
    for _ in range(1500):
        glob = "".join(chance.choices(["a", "b", "*", "?", "[ab]", "[!a]", "+"], k=4))
        name = "".join(chance.choices("ab+", k=chance.randint(1, 5)))
        assert matcher([glob])(name) == fnmatchcase(name, glob)
        noise = "x" + "".join(chance.choices("a*?[]{},!^-\\(", k=6))
        assert matcher([noise])(noise)
