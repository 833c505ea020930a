import errno
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_dynworkflow.model.calls import Failure, Reply
from pytest_dynworkflow.model.run import CommandRecord, Section
from pytest_dynworkflow.reports import history
from pytest_dynworkflow.reports.status import format_status, read_status
from tests.reports.samples import PATCH, Sample, git_init, injection, troubled_review


def test_each_attempt_keeps_its_exact_prompt_output_and_errors(tmp_path):
    sample = Sample(tmp_path)
    item = sample.item("review[src/app.py]")
    bad = Reply(failure=Failure("overload", "busy"), stdout="raw 1", stderr="529")
    call = sample.call(item, "first\r\nü", bad)
    sample.attempt(item, call, "second", Reply(text="fine", stdout='{"result": "fine"}'))
    sample.finish()

    def saved(name):
        return name and (sample.folder.path / name).read_bytes().decode()

    [recorded] = json.loads(sample.read("items.json"))["items"][0]["calls"]
    keys = ("prompt_file", "output_file", "stderr_file")
    assert [[saved(attempt[key]) for key in keys] for attempt in recorded["attempts"]] == [
        ["first\r\nü", "raw 1", "529"],
        ["second", '{"result": "fine"}', None],
    ]
    assert saved(recorded["answer_file"]) == "fine"
    events = [json.loads(line) for line in sample.read("events.jsonl").splitlines()]
    assert [event["event"] for event in events] == ["start", "attempt", "attempt", "finish"]


def test_any_item_id_gets_a_short_portable_file_of_its_own(tmp_path):
    sample = Sample(tmp_path)
    ids = ["../../x", "a/b", "a:b", "A/B", "語" * 500, "x" * 999, "\0\n\ud800", "*?<>|", "", "."]
    for name in ids:
        item = sample.item(f"con[{name}]")
        sample.call(item, name)
        sample.edit(item, "patch only")
        sample.folder.save_artifact(item, name, b"data")
    sample.finish()
    for folder in ("prompts", "diffs", "artifacts"):
        files = [path for path in (sample.folder.path / folder).rglob("*") if path.is_file()]
        assert len({str(path).lower() for path in files}) == len(ids)
        assert all(re.fullmatch(r"[\w.-]{1,110}", path.name) for path in files)


def test_git_ignores_the_run_folder(tmp_path):
    git_init(tmp_path)
    troubled_review(tmp_path).finish()
    status = subprocess.run(["git", "status", "-s"], cwd=tmp_path, capture_output=True, check=True)
    assert status.stdout.split() == [b"??", b"src/"]


@pytest.mark.parametrize("secret", ['sk_live_"é\\<tail0123456789', "1234567890"])
def test_no_file_in_the_folder_holds_a_secret(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    sample = Sample(tmp_path, secrets={"KEY": secret})
    (tmp_path / "src/app.py").write_text(f"key = {secret}\n" * 9, encoding="utf-8")
    sample.run.command.append(secret)
    sample.run.params = {"key": secret, "count": 1234567890}
    sample.run.stopped = secret
    # The second secret lies across the place where a reason is cut.
    item = sample.item(
        f"step[{secret}]", "failed", reason=f"{secret:<290}".replace(" ", "x") + secret
    )
    item.results = [json.dumps({"key": secret})]
    sample.call(item, secret, Reply(text=secret, stdout=json.dumps(secret), stderr=secret))
    item.commands.append(CommandRecord(["echo", secret], 0, 0, 0))
    sample.folder.save_command(item, item.commands[0], secret, secret)
    sample.folder.save_artifact(item, secret, b"\xff" + secret.encode())
    sample.report(item, injection(title=secret, description=secret))
    item.sections.append(Section("table", secret, columns=[secret], rows=[[secret]]))
    sample.edit(item, "patch only", PATCH + secret.encode())
    sample.finish(1)
    assert sample.read(item.edit.patch_file).endswith(secret)
    (copy,) = (sample.folder.path / "diffs").iterdir()
    assert copy.read_bytes() == PATCH + b"[masked KEY]"
    assert "1 edit with a secret" in sample.read("report.md")
    assert json.loads(sample.read("run.json"))["params"] == {
        "key": "[masked KEY]",
        "count": 1234567890,
    }
    for path in [tmp_path / "summary.md", *sample.folder.path.rglob("*")]:
        assert "23456" not in path.name
        if path.is_file():
            text = re.sub(rb'count(=|":|",")1234567890', b"", path.read_bytes())
            assert not re.search(rb"sk\\?_live|123456789", text), path


def test_a_huge_answer_is_kept_whole_and_leaves_the_reports_small(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    huge = "word " * 1_000_000
    sample = Sample(tmp_path)
    item = sample.item("step", "failed", reason=huge, details=huge, results=[json.dumps(huge)])
    call = sample.call(item, reply=Reply(text=huge))
    sample.report(item, injection(title=huge, description=huge, suggestion=huge))
    item.sections.append(Section("markdown", text=huge))
    sample.finish(1)
    assert sample.read(call.answer_file) == huge
    for name in (
        "report.md",
        "report.html",
        "report.sarif",
        "status.json",
        tmp_path / "summary.md",
    ):
        assert len(sample.read(name)) < 200_000, name


def test_live_runs_never_share_a_folder(tmp_path):
    first, second = Sample(tmp_path), Sample(tmp_path)
    namesake = Sample(tmp_path, "other/review.py")
    samples = (first, second, namesake)
    assert [s.folder.path.name for s in samples] == ["review", "review.2", "review.3"]
    assert [status["state"] for status in read_status(tmp_path, "review")] == ["running"] * 3
    for sample in samples:
        assert json.loads(sample.finish().read("run.json"))["id"] == sample.run.id
    assert Sample(tmp_path, "third/review.py").finish().folder.path.name == "review"
    assert [s["id"] for s in read_status(tmp_path, "workflows/review.py")] == [second.run.id]


def test_history_is_bounded_but_keeps_patches_that_did_not_land(tmp_path):
    first = Sample(tmp_path)
    first.edit(first.item("landed"), "applied")
    first.edit(first.item("kept"), "conflict", PATCH + b"kept")
    first.finish()
    ids = [Sample(tmp_path).finish().run.id for _ in range(history.KEPT_RUNS + 2)]
    shelf = first.folder.path.parent / history.HISTORY / "review"
    kept = [json.loads(path.read_bytes())["id"] for path in sorted(shelf.glob("*/run.json"))]
    assert kept == ids[1:-1]
    assert [path.read_bytes() for path in (shelf / "patches").iterdir()] == [PATCH + b"kept"]


def test_status_tells_a_live_run_from_a_dead_one(tmp_path):
    script = (
        "import pathlib, sys; from tests.reports.samples import Sample;"
        "s = Sample(pathlib.Path(sys.argv[1])); s.item('step', 'running', progress='reading');"
        "s.folder.heartbeat(); print(flush=True); input()"
    )
    argv, pipe = [sys.executable, "-c", script, tmp_path], subprocess.PIPE
    with subprocess.Popen(argv, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        live = format_status(read_status(tmp_path, None))
        process.kill()
    assert "review.py: running" in live and re.search("now: step .* reading", live)
    [dead] = read_status(tmp_path, None)
    assert (dead["state"], dead["verdict"], dead["active"]) == ("dead", "stopped", [])
    assert Sample(tmp_path).finish().folder.path.name == "review"
    assert "finished, passed (exit code 0)" in format_status(read_status(tmp_path, "review.py"))


def test_a_full_disk_leaves_the_outcome_and_says_what_is_missing(tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    sample = Sample(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        patch.setattr(Path, "write_bytes", full)
        sample.call(sample.item("step", "failed", cause="gate"))
        sample.finish(1)
    assert sample.folder.overview.headline == "failed: 1 of 1 item checked"
    assert "No space left" in sample.folder.problem
    assert not sample.folder.wrote("report.html")


def test_a_run_goes_on_where_no_folder_can_be_made(tmp_path):
    (tmp_path / ".dynamic-workflows").write_text("a file", encoding="utf-8")
    sample = troubled_review(tmp_path).finish(1)
    assert "is incomplete" in sample.folder.overview.notes[-1].text


@pytest.mark.parametrize("size", [0, 5000], ids=["literal", "delta"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_secret_in_a_binary_patch_stays_out_of_the_folder(tmp_path, size, encoding):
    secret = "sk-" + random.Random(1).randbytes(100).hex()
    old = b"\0" + random.Random(2).randbytes(size)
    sample = Sample(tmp_path, secrets={"KEY": secret})

    def saved(before, after):
        (tmp_path / "before").write_bytes(before)
        (tmp_path / "after").write_bytes(after)
        command = ["git", "diff", "--no-index", "--binary", "before", "after"]
        patch = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout
        assert (b"\ndelta " in patch) == bool(size)
        return sample.folder.save_patch(sample.item("edit"), patch)

    new = old + secret.encode(encoding) + old
    assert saved(old, new).startswith("../.unmasked/")
    assert saved(new, old).startswith("../.unmasked/")
    assert saved(old, old + b"harmless").startswith("diffs/")
    sample.finish()
