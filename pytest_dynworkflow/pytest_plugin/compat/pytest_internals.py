"""Small operations on pytest's items, fixtures and built-in plugins that its API lacks."""

from __future__ import annotations

import argparse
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
    """Yield the fixtures of the conftest.py files and third-party plugins loaded so far."""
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
    """Return a collector for the file that has the given node id."""
    id: Any = nodeid
    if hasattr(parent, "id"):  # from pytest 9.2 on, a node id is an object
        id = type(parent.id)(path=nodeid)
    return pytest.Module.from_parent(parent, path=path, nodeid=id)


def item_from_template(
    kind: type[pytest.Function],
    template: Any,
    ids: list[str],
    params: dict[str, object],
    marks: Iterable[pytest.Mark],
) -> Any:
    """Return an item like `template` with another id and other values, without collecting."""
    callspec = dataclasses.replace(
        template.callspec,
        params={**template.callspec.params, **params},
        marks=[*template.callspec.marks, *marks],
        _idlist=ids,
    )
    name = template.originalname
    if ids:
        name += f"[{callspec.id}]"
    return kind.from_parent(
        template.parent,
        name=name,
        callspec=callspec,
        fixtureinfo=template._fixtureinfo,
        keywords={callspec.id: True},
        originalname=template.originalname,
    )


def rewrite_ids(metafunc: Any, rewrite: Callable[[list[str]], list[str]]) -> None:
    """Pass the ids of a test's parametrizations through a function, unless it has none."""
    ids = [call.id for call in metafunc._calls]
    if not any(ids):
        return
    for number, id in enumerate(rewrite(ids)):
        if id != ids[number]:
            metafunc._calls[number] = dataclasses.replace(metafunc._calls[number], _idlist=[id])


def fill_in(item: pytest.Function, values: dict[str, object]) -> None:
    """Set fixture values, which spares pytest a look-up that costs more than a replayed call."""
    item.funcargs.update(values, request=item._request)


def function_arguments(item: pytest.Function) -> dict[str, object]:
    """Return the values that the item's function takes."""
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def fixture_modules(item: pytest.Item, name: str) -> list[str]:
    """Return the module of the item's fixture of that name, then of each one that it wraps."""
    info = getattr(item, "_fixtureinfo", None)
    modules = []
    for definition in reversed(getattr(info, "name2fixturedefs", {}).get(name, ())):
        modules.append(definition.func.__module__)
        if name not in definition.argnames:
            break
    return modules


def run_without_logging(item: pytest.Item, nextitem: pytest.Item) -> list[pytest.TestReport]:
    """Set up, call and tear down an item, and return the reports without logging them."""
    runner: Any = item.config.pluginmanager.get_plugin("runner")
    reports: list[pytest.TestReport] = runner.runtestprotocol(item, log=False, nextitem=nextitem)
    return reports


def forget_captured_output(item: pytest.Item) -> None:
    """Free the output that pytest has captured for the item."""
    item._report_sections = []


def tear_down_towards(session: pytest.Session, item: pytest.Item | None) -> None:
    """End the module and session fixtures that `item` does not share with the one before."""
    session._setupstate.teardown_exact(item)


def parse_options(config: Any, words: list[str]) -> argparse.Namespace:
    """Return the options that these words set, with the defaults of all others."""
    options: argparse.Namespace = config._parser.parse_known_args(words)
    return options


class _QuietConfig:
    """A stand-in for the config that has other options, and reports no deselected items."""

    def __init__(self, config: pytest.Config, option: argparse.Namespace) -> None:
        self._config = config
        self.option = option
        self.hook = types.SimpleNamespace(pytest_deselected=lambda items: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


def passing_filters(
    config: pytest.Config, option: argparse.Namespace, items: Iterable[pytest.Item]
) -> list[pytest.Item]:
    """Return the items that pass the -k and -m of these options, and report nothing."""
    marks: Any = config.pluginmanager.get_plugin("mark")
    passing = list(items)
    marks.pytest_collection_modifyitems(items=passing, config=_QuietConfig(config, option))
    return passing


def stop_filtering_files_by_last_failed(config: pytest.Config) -> None:
    """Keep --lf from leaving files and items out while pytest collects."""
    if config.pluginmanager.has_plugin("lfplugin-collwrapper"):
        config.pluginmanager.unregister(name="lfplugin-collwrapper")


def stop_selecting_last_failed(config: pytest.Config) -> None:
    """Keep --lf and --ff from deselecting or reordering the collected items."""
    plugin: Any = config.pluginmanager.get_plugin("lfplugin")
    if plugin is not None:
        plugin.active = False


def stop_skipping_stepwise(config: pytest.Config) -> None:
    """Keep --sw from skipping items: they do not run in the order of collection."""
    plugin: Any = config.pluginmanager.get_plugin("stepwiseplugin")
    if plugin is not None:
        plugin.reset = True


def ini_keys(config: Any) -> set[str]:
    """Return every key that pytest read from its settings file or from -o, known or not."""
    return set(config._inicfg if hasattr(config, "_inicfg") else config.inicfg)


def last_failed_ids(config: pytest.Config) -> set[str]:
    """Return the node ids that pytest remembers as failed."""
    return set(config.cache.get("cache/lastfailed", {}))


def forget_deselected(config: pytest.Config, items: set[pytest.Item]) -> None:
    """Take items out of the count of deselected ones. A workflow decides that as it runs."""
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None and "deselected" in terminal.stats:
        others = [item for item in terminal.stats["deselected"] if item not in items]
        terminal.stats["deselected"] = others


def filter_terminal(config: pytest.Config, change: Callable[[str], str]) -> None:
    """Pass all that pytest and its plugins write to the terminal through a function."""
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return
    writer: Any = config.get_terminal_writer()
    write = writer.write
    writer.write = lambda msg, **options: write(change(msg), **options)


def count_warnings(config: pytest.Config) -> int:
    """Return how many warnings the terminal has recorded so far."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None:
        return 0
    return len(terminal.stats.get("warnings", ()))


def forget_collection_counts(config: pytest.Config, earlier_warnings: int) -> None:
    """Take what collection deselected or warned about out of the terminal's summary."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is not None:
        terminal.stats.pop("deselected", None)
        del terminal.stats.get("warnings", [])[earlier_warnings:]


def base_temporary_folder(config: Any, items: Iterable[pytest.Item]) -> Path | None:
    """Return the folder that holds each `tmp_path`, or None if the run has no use for one.

    Making it has pytest delete an old one, which can take long.
    """
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    if factory is None:
        return None
    names = {name for item in items for name in getattr(item, "fixturenames", ())}
    if config.getoption("basetemp", None) or "tmp_path_factory" in names:
        return factory.getbasetemp()
    return None


def become_worker(config: Any, temporary: Path | None, worker: str) -> None:
    """Give a forked process its own capture files and temporary folder, as xdist's have."""
    if temporary is not None:
        factory = config._tmp_path_factory
        factory._given_basetemp = temporary / f"popen-{worker}"
        factory._basetemp = None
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
