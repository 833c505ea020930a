"""An example workflow, copied alone into a project as a user would."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "example_workflows"


class Example:
    def __init__(self, sandbox, name, files, **settings):
        self.sandbox, self.name = sandbox, name
        self.settings = settings
        for path, text in files.items():
            sandbox.write(path, text)
        (sandbox.root / "workflows").mkdir()
        shutil.copy(EXAMPLES / f"{name}.py", sandbox.root / "workflows")
        sandbox.write(".gitignore", "__pycache__/\n.dynamic-workflows/\n")
        sandbox.commit()

    def script(self, *rules):
        self.sandbox.agents(default={"preset": "fake", "options": {"rules": list(rules)}})

    def run(self, *arguments):
        settings = [f"--wf-set={name}={value}" for name, value in self.settings.items()]
        return self.sandbox.pytest(f"workflows/{self.name}.py", *settings, *arguments)

    @property
    def items(self):
        return self.sandbox.items(self.name)

    @property
    def asked(self):
        """The items that made a call in the last run, once for each call."""
        calls = [(name, call) for name, item in self.items.items() for call in item["calls"]]
        return sorted(name for name, call in calls if call["attempts"])

    @property
    def changed(self):
        return [line[3:] for line in self.sandbox.git("status", "--porcelain").splitlines()]

    @property
    def report(self):
        return self.output("report.md")

    def output(self, name):
        return (self.sandbox.folder(self.name) / name).read_text(encoding="utf-8")

    def statuses(self, step):
        return [item["status"] for item in self.items.values() if item["step"] == step]

    def table(self, title):
        sections = [section for item in self.items.values() for section in item["sections"]]
        [rows] = [section["rows"] for section in sections if section["title"] == title]
        return rows


def rule(role, when="", answer=None, **more):
    """What the fake agent does for a role when the prompt holds `when`."""
    given = {"when": when, "answer": answer}
    return {"role": role, **{key: v for key, v in given.items() if v not in ("", None)}, **more}


def finding(file, line, title, severity="high"):
    return {"severity": severity, "file": file, "line": line, "title": title}


def verdict(reason, **decision):
    return {"reason": reason, **decision}
