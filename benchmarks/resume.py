"""What one edit costs a review whose real CLIs read a file each and search the whole project."""

import ast
import re
from functools import partial
from pathlib import Path

import pygments

from benchmarks.measure import Repository, run
from tests.support.cli_homes import js, prepare, read, use_default_codex_model
from tests.support.model_server import ModelServer

FILES = 300
WORKFLOW = """
    from pytest_dynworkflow import each, files

    @each(file=files("src/**/*.py"))
    def review(file, agent):
        return agent("reviewer", f"Review <{file}>")
"""
SEARCHES = {
    "claude, Grep": lambda name: {
        "tool": "Grep",
        "input": {"pattern": rf"\b{name}\b", "output_mode": "content"},
    },
    "codex, `rg -n`": lambda name: js(f"rg -n {name} ."),
    "codex, `git grep -n`": lambda name: js(f"git grep -n {name}"),
}


def _package(size):
    """Return the first files of Pygments that define a name, and the first name of each."""
    top = Path(pygments.__file__).parent
    texts = {}
    names = {}
    for path in sorted(top.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        if len(texts) < size and (found := re.search(r"^(?:def|class) (\w+)", text, re.MULTILINE)):
            file = f"src/{path.relative_to(top.parent).as_posix()}"
            texts[file] = text
            names[file] = found[1]
    return texts, names


def _with_edited_function(text):
    """Return the text with one more line in its first function, which moves all later lines."""
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    statement = min(functions, key=lambda node: node.lineno).body[-1]
    lines = text.split("\n")
    lines.insert(statement.lineno - 1, " " * statement.col_offset + "assert True")
    return "\n".join(lines)


def _model(cli, search, names, request):
    file = re.search(r"Review <(.*?)>", request.text)[1]
    look = read(cli, file)
    if cli == "codex":
        look = js(f"nl -ba {file} | sed -n 1,200p")
    return [look, search(names[file]), {"text": "ok"}][request.turn]


def _trial(repository, texts, install):
    """Edit three functions in turn, spread over the package, and return the middle figures."""
    command = install.command("-n8")
    repository.first_run(command)
    assert repository.calls() == len(texts)
    editable = [file for file, text in texts.items() if re.search(r"^ *def ", text, re.MULTILINE)]
    samples = {"unchanged": [], "edited": [], "calls": []}
    for number in (1, 3, 5):
        samples["unchanged"].append(run(command, repository.root).seconds)
        assert repository.calls() == 0
        path = repository.root / editable[len(editable) * number // 6]
        path.write_text(_with_edited_function(path.read_text(encoding="utf-8")), encoding="utf-8")
        samples["edited"].append(run(command, repository.root).seconds)
        samples["calls"].append(repository.calls())
    run("git checkout -q .", repository.root)
    middle = {name: sorted(values)[1] for name, values in samples.items()}
    return middle | {"calls": max(samples["calls"])}


def one_edit(folder, lineup):
    texts, names = _package(lineup.size(FILES))
    for number, (title, search) in enumerate(SEARCHES.items()):
        cli = title.partition(",")[0]
        with ModelServer([]) as server:
            server.script = partial(_model, cli, search, names)
            home = folder / f"home-{number}"
            agent = {"preset": cli, "env": prepare(cli, server.url, home)}
            if cli == "codex":
                use_default_codex_model(home)
            repository = Repository(folder / str(number), texts, WORKFLOW, agent)
            trial = partial(_trial, repository, texts)
            figures = lineup.measure(title, trial, units={"calls": "calls"})
        calls = figures["calls"]
        ratio = figures["edited"] / figures["unchanged"]
        yield {
            "CLI and search": title,
            "asked again": f"{calls} of {len(texts)} ({calls / len(texts):.1%})",
            "unchanged rerun": f"{figures['unchanged']:.2f} s",
            "after the edit": f"{figures['edited']:.2f} s ({ratio:.2f}x)",
        }


SECTIONS = (one_edit,)
