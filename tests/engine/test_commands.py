"""The merge queue runs a check as its item did: same environment, same limits, same record."""

from tests.support.projects import with_workers

# Both items start from the same tree, so the checks must run again on the combined edits.
TOGETHER = """
    @pytest.fixture(autouse=True)
    def environment(monkeypatch):
        monkeypatch.setenv("APP_MODE", "test")
        monkeypatch.setenv("APP_TOKEN", "from-a-fixture")
        monkeypatch.delenv("APP_DEBUG")

    @each(file=["a", "b"])
    def edit(file, agent, workspace, monkeypatch):
        monkeypatch.setenv("APP_HOME", str(workspace.path))
        agent("coder", f"touch {file}\\nawait a\\nawait b\\nappend {file} new", may_write=[file])
        workspace.verify(["sh", "check.sh"])
"""
CHECK = """
    test "$APP_MODE" = test && test -n "$APP_TOKEN" && test -z "$APP_DEBUG" || exit 1
    test "$APP_HOME" = "$PWD" && echo "edited: $(cat a b | grep -c new)"
"""


@with_workers
def test_a_repeated_check_has_the_items_variables_and_is_recorded(sandbox, monkeypatch):
    monkeypatch.setenv("APP_DEBUG", "1")
    for name, text in {"a": "", "b": "", "check.sh": CHECK}.items():
        sandbox.write(name, text)
    sandbox.workflow(TOGETHER)

    assert sandbox.run().ret == 0

    assert sandbox.read("a") == sandbox.read("b") == "new\n"
    commands = [command for item in sandbox.items().values() for command in item["commands"]]
    outputs = [(sandbox.folder() / each["output_file"]).read_bytes() for each in commands]
    assert sorted(b"edited: 2" in output for output in outputs) == [False, False, True]
    stored = [path for path in sandbox.root.glob(".[dp]*/**/*") if path.is_file()]
    assert any(b"APP_MODE" in path.read_bytes() for path in stored)
    assert not any(b"from-a-fixture" in path.read_bytes() for path in stored)


@with_workers
def test_no_check_of_the_merge_queue_runs_during_a_measurement(sandbox):
    flags = sandbox.outside
    sandbox.write("a", "")
    sandbox.write("check.sh", f"touch {flags}/checked; test ! -e {flags}/measuring")
    # The pause only gives a check that ignores the measurement the time to show.
    sandbox.write(
        "measure.sh",
        f"""
        touch {flags}/measuring
        until grep -q '"patch"' {sandbox.folder()}/events.jsonl; do sleep 0.01; done
        sleep 0.5; rm {flags}/measuring; echo 1
        """,
    )
    sandbox.workflow(f"""
        import pathlib, time

        def wait_for(flag):
            while not pathlib.Path({str(flags)!r}, flag).exists():
                time.sleep(0.01)

        @once
        def edit(workspace):
            workspace.verify("sh check.sh")
            (workspace.path / "a").write_text("edited after the check, so it runs again")
            wait_for("measuring")

        @once
        def timing(workspace):
            wait_for("checked")
            workspace.measure("sh measure.sh")
    """)
    assert sandbox.run().ret == 0
    assert [command["exit_code"] for command in sandbox.items()["edit"]["commands"]] == [0, 0]
