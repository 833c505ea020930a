"""Shows a run in pytest's terminal: a live area or plain lines, then the summary."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TextIO

import pytest

from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.reports.code_hosts import github_annotations
from pytest_dynworkflow.reports.console import ColouredLine, live_lines, log_lines, summary_lines
from pytest_dynworkflow.reports.folder import RunFolder
from pytest_dynworkflow.reports.progress import RefreshTimer, status_of
from pytest_dynworkflow.reports.text import for_terminal

# A run that is over in a moment draws nothing.
FIRST_FRAME_SECONDS = 0.4
# The wait between plain lines doubles from the first of these to the second.
FIRST_LINE_SECONDS = 5.0
LINE_SECONDS = 30.0
LIVE_ROWS = 24
# Redrawing after pytest's output avoids flicker, but must not slow a stream of instant items.
REDRAWS_PER_TICK = 12

_USUAL_COLUMNS = 80
_USUAL_ROWS = 24
_ERASE_BELOW = "\x1b[J"


class TerminalView:
    """The plugin that shows the progress of the runs, and their summary.

    The live area lies below the cursor, which stays where pytest left it. Another thread calls
    `tick`, so the lock guards all output.
    """

    def __init__(
        self, config: pytest.Config, runs: list[Run], folders: list[RunFolder], mask: Mask
    ) -> None:
        self._config = config
        self._runs = runs
        self._folders = folders
        self._mask = mask
        self._lock = threading.RLock()
        self._refresh = RefreshTimer(0.2)
        self._out: TextIO | None = None
        self._began = False
        self._live = False
        self._paused = False
        self._frame = ""
        self._drawn = False
        self._redraws = 0
        self._at_line_start = False
        self._wait = FIRST_LINE_SECONDS
        self._due = 0.0

    def tick(self) -> None:
        """Show the progress, if it is time to."""
        if self._out is None or self._paused or time.monotonic() < self._due:
            return
        if self._live:
            self._show_frame()
        else:
            self._show_lines()

    def stop(self) -> None:
        """Erase the live area, and show no more progress."""
        with self._lock:
            self._began = True
            self._erase()
            if self._out is not None:
                with contextlib.suppress(OSError):
                    self._out.close()
                self._out = None

    def _begin(self) -> None:
        """Open the terminal. Called between items, when stdout is not being captured."""
        self._began = True
        option = self._config.option
        if not self._config.pluginmanager.has_plugin("terminalreporter"):
            return
        if option.verbose < 0 or getattr(option, "usepdb", False):
            return
        try:
            # Our own descriptor still reaches the terminal while an item's output is captured.
            descriptor = os.dup(sys.stdout.fileno())
        except (OSError, ValueError):
            return
        out = os.fdopen(descriptor, "w", encoding=sys.stdout.encoding, errors=READABLE.errors)
        # With these, others write to the terminal at moments that we cannot know.
        shared = getattr(option, "capture", "no") != "fd" or self._pytest_writes_during_items()
        self._live = (
            out.isatty()
            and self._config.get_terminal_writer().hasmarkup
            and not shared
            and not os.environ.get("CI")
            and os.environ.get("TERM") != "dumb"
            and (os.name != "nt" or "WT_SESSION" in os.environ)
        )
        first_wait = FIRST_FRAME_SECONDS if self._live else self._wait
        self._due = time.monotonic() + first_wait
        self._out = out

    def _pytest_writes_during_items(self) -> bool:
        config = self._config
        if config.getoption("setupshow", False):
            return True
        return config.pluginmanager.has_plugin("logging") and bool(
            config.getini("log_cli") or config.getoption("log_cli_level")
        )

    def _unfinished(self) -> list[Run]:
        return [run for run in self._runs if run.ended is None]

    def _show_frame(self) -> None:
        if self._refresh.is_due():
            with self._refresh.timing():
                statuses = [status_of(run, self._mask) for run in self._unfinished()]
            with self._lock:
                if self._out is None:
                    return
                columns, rows = _terminal_size(self._out)
                height = max(1, min(LIVE_ROWS, rows - 3) // max(1, len(statuses)))
                markup = self._config.get_terminal_writer().markup
                lines = [
                    markup(text, **_markup(colour))
                    for status in statuses
                    for text, colour in live_lines(status, columns - 1, height)
                ]
                self._frame = _below_cursor(lines[: max(0, rows - 2)])
        with self._lock:
            self._redraws = 0
            self._draw()

    def _show_lines(self) -> None:
        self._wait = min(2 * self._wait, LINE_SECONDS)
        self._due = time.monotonic() + self._wait
        lines = [
            text for run in self._unfinished() for text in log_lines(status_of(run, self._mask))
        ]
        with self._lock:
            if not lines or self._paused:
                return
            output = "".join(f"{for_terminal(text, 2000)}\n" for text in lines)
            pytest_is_mid_line = self._config.get_terminal_writer().width_of_current_line > 0
            if pytest_is_mid_line and not self._at_line_start:
                output = f"\n{output}"
            self._write(output)
            self._at_line_start = True

    def _write(self, text: str) -> None:
        if self._out is not None:
            # A closed pipe or terminal is for pytest's own output to report.
            with contextlib.suppress(OSError):
                self._out.write(text)
                self._out.flush()

    def _draw(self) -> None:
        if self._frame and not self._paused:
            self._write(self._frame)
            self._drawn = True

    def _erase(self) -> None:
        if self._drawn:
            self._write(_ERASE_BELOW)
            self._drawn = False

    @contextlib.contextmanager
    def _live_area_erased(self, *, redraw: bool) -> Iterator[None]:
        """Take the live area away while pytest writes."""
        with self._lock:
            self._erase()
            yield
            if redraw and self._frame and self._redraws < REDRAWS_PER_TICK:
                self._redraws += 1
                self._config.get_terminal_writer().flush()
                self._draw()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        if not self._began:
            self._begin()
        self._paused = False
        with self._live_area_erased(redraw=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        self._at_line_start = False
        with self._live_area_erased(redraw=False):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logfinish(self) -> Generator[None, None, None]:
        with self._live_area_erased(redraw=True):
            return (yield)

    @pytest.hookimpl(optionalhook=True)
    def pytest_enter_pdb(self) -> None:
        with self._lock:
            self._paused = True
            self._erase()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.stop()

    def pytest_unconfigure(self) -> None:
        self.stop()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        self.stop()
        for folder in self._folders:
            if (overview := folder.overview) is None:
                continue
            verdict = overview.totals.verdict.word
            colour = {"passed": "green", "failed": "red"}.get(verdict, "yellow")
            title = for_terminal(f"{overview.run.workflow} {overview.headline}", 500)
            terminalreporter.write_sep("=", title, None, **_markup(colour))
            lines = list(summary_lines(overview, self._config.option.verbose))
            if folder.problem and folder.problem not in overview.run.notices:
                lines.append(ColouredLine(self._mask(folder.problem), "yellow"))
            for name in ("report.md", "report.html"):
                if folder.wrote(name):
                    lines.append(ColouredLine(f"report: {self._short_path(folder.path / name)}"))
            for line in lines:
                terminalreporter.write_line(for_terminal(line.text, 4000), **_markup(line.colour))
            if os.environ.get("GITHUB_ACTIONS") == "true":
                for command in github_annotations(overview):
                    terminalreporter.write_line(command)

    def _short_path(self, path: Path) -> Path:
        start = self._config.invocation_params.dir
        return path.relative_to(start) if path.is_relative_to(start) else path


def _markup(colour: str | None) -> dict[str, bool]:
    return {colour: True} if colour else {}


def _terminal_size(out: TextIO) -> tuple[int, int]:
    try:
        columns, rows = os.get_terminal_size(out.fileno())
    except OSError:
        return _USUAL_COLUMNS, _USUAL_ROWS
    return columns or _USUAL_COLUMNS, rows or _USUAL_ROWS


def _below_cursor(lines: list[str]) -> str:
    """Return the codes that draw `lines` under the cursor's line, and do not move the cursor."""
    if not lines:
        return ""
    # Index (ESC D) scrolls without changing the column. Once there is room, a saved position holds.
    make_room = "\x1bD" * len(lines) + f"\x1b[{len(lines)}A"
    # With wrapping off, wide characters cannot make a line take two rows.
    body = "".join(f"\r\n{line}\x1b[K" for line in lines)
    return f"{make_room}\x1b7\x1b[?7l{body}{_ERASE_BELOW}\x1b[?7h\x1b8"
