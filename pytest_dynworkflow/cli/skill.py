"""Install the skill that teaches a coding agent to write and run workflows."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from pytest_dynworkflow.cli import context, installation
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.text import READABLE

_FOLDERS = {".agents/skills": "codex, copilot and pi", ".claude/skills": "claude"}
_ABOUT_SOURCE = re.compile(r"^SOURCE is .*(?:\n.+)*", re.MULTILINE)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow skill`."""
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    install = actions.add_parser("install", help="copy it to .agents/skills and .claude/skills")
    install.add_argument("--user", action="store_true", help="in your home, for every project")
    install.add_argument("--force", action="store_true", help="replace files that differ")
    context.add_pytest_options(install)
    install.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Write the skill's files. If one of them cannot be replaced, write none."""
    base = _base_folder(arguments)
    folders = {base / folder / "pytest-dynworkflow": clis for folder, clis in _FOLDERS.items()}
    texts = _texts()
    wanted = {folder / name: text for folder in folders for name, text in texts.items()}
    for path, text in wanted.items():
        if not arguments.user and not path.resolve().is_relative_to(base.resolve()):
            raise SetupError(f"a link leads {path} out of the project; remove it, or use --user")
        if path.exists() and not arguments.force and _differs(path, text):
            raise SetupError(
                f"{path} differs from this version's, so nothing was written; --force replaces it"
            )
    for path, text in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    for folder, clis in folders.items():
        print(f"Installed for {clis}: {folder}")
    return 0


def _base_folder(arguments: argparse.Namespace) -> Path:
    if arguments.user:
        return Path.home()
    return context.project_root(context.read_config(arguments))


def _texts() -> dict[Path, str]:
    """Return the skill's files by relative path, with this installation's source filled in."""
    folder = installation.skill_folder()
    texts = {
        path.relative_to(folder): path.read_text(encoding="utf-8") for path in folder.rglob("*.md")
    }
    if source := installation.source():
        main = Path("SKILL.md")
        known = f"SOURCE is `{source}`. If that is out of reach, ask the user for one."
        texts[main] = _ABOUT_SOURCE.sub(lambda _: known, texts[main])
    return texts


def _differs(path: Path, text: str) -> bool:
    installed = path.read_text(encoding="utf-8-sig", errors=READABLE.errors)
    return installed != text
