"""Every use of pytest beyond its documented API."""

from __future__ import annotations

import dataclasses
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest


class PluginFixture:
    """A fixture that a plugin or a conftest.py defines, before pytest has parsed it."""

    def __init__(self, definition: Any, conftest_folder: Path | None) -> None:
        self.definition = definition
        self.name: str = definition.name
        self.autouse: bool = definition._fixture_function_marker.autouse
        self.conftest_folder = conftest_folder
        """Where it applies, if it is from a conftest.py."""
        self.parameters: tuple[str, ...] = ()
        if code := getattr(inspect.unwrap(definition), "__code__", None):
            self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @property
    def is_wrapper(self) -> bool:
        """Whether it requests the fixture that it overrides, as in `def agent(agent)`."""
        return self.name in self.parameters


def plugin_fixtures(config: pytest.Config) -> Iterator[PluginFixture]:
    """Those of the conftest.py files and plugins loaded so far, but for pytest's own and ours."""
    for name, plugin in config.pluginmanager.list_name_plugin():
        if not isinstance(plugin, types.ModuleType):
            continue
        if plugin.__name__.startswith(("_pytest.", "dynworkflow-")):
            continue
        folder = Path(name).parent if name.endswith("conftest.py") else None
        for value in vars(plugin).values():
            if type(value).__name__ == "FixtureFunctionDefinition":
                yield PluginFixture(value, folder)


def module_with_node_id(nodeid: str, parent: Any, path: Path) -> pytest.Module:
    id = type(parent.id)(path=nodeid) if hasattr(parent, "id") else nodeid  # text before 9.2
    return pytest.Module.from_parent(parent, path=path, nodeid=id)


def item_from_template(
    kind: type[pytest.Function],
    template: Any,
    ids: list[str],
    params: dict[str, object],
    marks: Iterable[pytest.Mark],
) -> Any:
    """An item like `template` with another id and other values, without collecting again."""
    callspec = dataclasses.replace(
        template.callspec,
        params={**template.callspec.params, **params},
        marks=[*template.callspec.marks, *marks],
        _idlist=ids,
    )
    return kind.from_parent(
        template.parent,
        name=f"{template.originalname}[{callspec.id}]" if ids else template.originalname,
        callspec=callspec,
        fixtureinfo=template._fixtureinfo,
        keywords={callspec.id: True},
        originalname=template.originalname,
    )


def fill_in(item: pytest.Function, values: dict[str, object]) -> None:
    """pytest does not look these fixtures up then, which would cost more than a replayed call."""
    item.funcargs.update(values, request=item._request)


def function_arguments(item: pytest.Function) -> dict[str, object]:
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def fixture_modules(item: pytest.Item, name: str) -> list[str]:
    """Where the item's fixture of that name is defined, and then each one that it wraps."""
    info = getattr(item, "_fixtureinfo", None)
    modules = []
    for definition in reversed(getattr(info, "name2fixturedefs", {}).get(name, ())):
        modules.append(definition.func.__module__)
        if name not in definition.argnames:
            break
    return modules


def run_without_logging(item: pytest.Item, nextitem: pytest.Item) -> list[pytest.TestReport]:
    runner: Any = item.config.pluginmanager.get_plugin("runner")
    reports: list[pytest.TestReport] = runner.runtestprotocol(item, log=False, nextitem=nextitem)
    return reports


def forget_captured_output(item: pytest.Item) -> None:
    item._report_sections = []


def tear_down_towards(session: pytest.Session, item: pytest.Item | None) -> None:
    """End the module and session fixtures that `item` does not share with the one before."""
    session._setupstate.teardown_exact(item)


def keeps_passing_filters(config: pytest.Config) -> Callable[[pytest.Item], bool]:
    """pytest's own -k and -m, for one item, without reporting it as deselected."""

    class Quiet:
        hook = types.SimpleNamespace(pytest_deselected=lambda items: None)

        def __getattr__(self, name: str) -> Any:
            return getattr(config, name)

    marks: Any = config.pluginmanager.get_plugin("mark")

    def passes(item: pytest.Item) -> bool:
        items = [item]
        marks.pytest_collection_modifyitems(items=items, config=Quiet())
        return bool(items)

    return passes


def stop_filtering_files_by_last_failed(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin("lfplugin-collwrapper"):
        config.pluginmanager.unregister(name="lfplugin-collwrapper")


def stop_selecting_last_failed(config: pytest.Config) -> None:
    plugin: Any = config.pluginmanager.get_plugin("lfplugin")
    if plugin is not None:
        plugin.active = False


def stop_skipping_stepwise(config: pytest.Config) -> None:
    """Items do not run in the order of collection, and those that passed replay for free."""
    plugin: Any = config.pluginmanager.get_plugin("stepwiseplugin")
    if plugin is not None:
        plugin.reset = True


def ini_keys(config: Any) -> set[str]:
    """Every key that pytest read from its settings file or from -o, known or not."""
    return set(config._inicfg if hasattr(config, "_inicfg") else config.inicfg)


def last_failed_ids(config: pytest.Config) -> set[str]:
    return set(config.cache.get("cache/lastfailed", {}))


def forget_deselected(config: pytest.Config, items: set[pytest.Item]) -> None:
    """Whether a workflow's item is deselected is only known when its turn comes."""
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None and "deselected" in terminal.stats:
        others = [item for item in terminal.stats["deselected"] if item not in items]
        terminal.stats["deselected"] = others


def base_temporary_folder(config: Any, items: Iterable[pytest.Item]) -> Path | None:
    """Only if it may be used: making one has pytest delete an old one, which can take long."""
    factory = getattr(config, "_tmp_path_factory", None)
    names = {name for item in items for name in getattr(item, "fixturenames", ())}
    wanted = config.getoption("basetemp", None) or "tmp_path_factory" in names
    return factory.getbasetemp() if factory and wanted else None


def become_worker(config: Any, temporary: Path | None, worker: str) -> None:
    """Give a forked process its own capture files and temporary folder, as xdist's have."""
    if temporary is not None:
        factory = config._tmp_path_factory
        factory._given_basetemp, factory._basetemp = temporary / f"popen-{worker}", None
    capture = config.pluginmanager.get_plugin("capturemanager")
    if capture is not None:
        capture.stop_global_capturing()
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    if capture is not None:
        capture.start_global_capturing()
        capture.suspend_global_capture()
    sys.stdout.flush()
