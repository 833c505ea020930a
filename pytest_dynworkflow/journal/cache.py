"""What one workflow remembers: answers and outcomes, each for as long as its grounds hold."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_dynworkflow.journal.answers import AnswerId, Answers, Stored, key_digest
from pytest_dynworkflow.journal.clock import Start
from pytest_dynworkflow.journal.database import files_of, today
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.freshness import DependencyTracker, InputState
from pytest_dynworkflow.journal.outcomes import Items, Kept
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.scopes import SearchScope, first_covered
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Trace
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.project import Project

NotBefore = Callable[[str], int]
"""For the digest of a call: the time from which on its answers are wanted, or 0."""


@dataclass(frozen=True, slots=True)
class PendingCall:
    """Links a look-up to the answer that is recorded for it. It stays in the controller."""

    key: CallKey
    outset: InputState
    start: Start
    copied: bool
    fresh: bool


@dataclass(frozen=True, slots=True)
class CacheLookup:
    answer: Answer | None
    why: str
    """Why there is no answer. Empty when there is one."""
    ticket: PendingCall
    made: int = 0
    """When the answer was stored."""


@dataclass(slots=True)
class _OpenItem:
    start: Start
    calls: dict[str, Dependencies] = field(default_factory=dict)
    paid: bool = False


class JobCache:
    """Thread-safe. Several may share a Journal and a Project."""

    def __init__(
        self,
        journal: Journal,
        project: Project,
        workflow: str,
        workflow_files: Iterable[str],
        *,
        rehearsal: bool = False,
    ) -> None:
        """A rehearsal's outcomes are kept apart, since they say nothing about a real run."""
        if journal.path is not None:
            project.exclude(files_of(journal.path.absolute()))
        self._journal = journal
        self._workflow = workflow
        self._lock = threading.RLock()
        self._answers = Answers(journal)
        self._items = Items(journal, f"{workflow}\0rehearsal" if rehearsal else workflow)
        self._own = OwnEdits(journal, project, workflow)
        never_changes = [workflow, *workflow_files]
        self._watcher = ChangeWatcher(journal, project, self._own, never_changes, self._settle)
        self._freshness = DependencyTracker(journal, project, self._own, self._watcher)
        self._steps: set[str] = set()
        self._open: dict[str, _OpenItem] = {}
        # What was stored since the last check of the tree, which may have been out of date.
        self._unsettled_answers: list[tuple[AnswerId, int, Dependencies]] = []
        self._unsettled_items: list[tuple[str, list[SearchScope]]] = []
        self._marks: list[Statement] = []
        self.outdated: set[str] = set()
        """Items that asked the same as before in a copy, and whose answer no longer held."""

    def look_up(
        self, key: CallKey, watch: DeclaredInputs, *, fresh: NotBefore | None = None
    ) -> CacheLookup:
        with self._lock:
            # The step before may have written files for this one.
            step = key.item.partition("[")[0]
            self._watcher.expire(urgent=step not in self._steps)
            self._steps.add(step)
            item, call = digest(key.workflow, key.item), key_digest(key)
            calls = self._item(key.item).calls
            outset = self._freshness.begin(watch)
            if unwanted := self._is_unwanted(item, call, fresh):
                stored, why = None, "asked afresh"
            else:
                stored, why = self._find(item, call, outset, in_copy=watch.since is not None)
            if stored is not None:
                calls[call] = stored.grounds
                if stored.used != today():
                    self._marks.append(Answers.mark_used(stored.row))
            else:
                if why and not unwanted and watch.since is not None:
                    self.outdated.add(key.item)
                why = why or self._answers.why_new(item, key, calls)
                calls[call] = Dependencies(outset.grounds.files, outset.grounds.outside)
                if outset.follows_searches or outset.grounds.scopes:
                    self._watcher.tree()  # a file that is deleted during the call leaves no time
            outset.checked = self._watcher.is_current
            start = Start.now()
            if watch.since is not None:
                start = Start(int(watch.since * 1e9), int(watch.since * 1e9))
            ticket = PendingCall(key, outset, start, watch.since is not None, unwanted)
            if stored is None:
                return CacheLookup(None, why, ticket)
            return CacheLookup(stored.answer, "", ticket, stored.row[2])

    def record(self, ticket: PendingCall, answer: Answer, trace: Trace) -> None:
        """Once this returns, a kill cannot lose the answer. Raises JournalFailed on a full disk."""
        with self._lock:
            self._watcher.expire(urgent=True)
            key, outset = ticket.key, ticket.outset
            made = answer.edit.files if answer.edit else ()
            grounds = self._freshness.finish(
                outset, trace, ticket.start, copied=ticket.copied, made=made
            )
            self._items.reopen(key.item)
            row = self._answers.add(key, outset.names, grounds, answer, fresh=ticket.fresh)
            item = self._item(key.item)
            item.calls[row[1]], item.paid = grounds, True
            if grounds.scopes and grounds.spoiled is None and not self._watcher.is_current:
                self._unsettled_answers.append((row, outset.tree_start(ticket.start), grounds))

    def observe(self) -> None:
        """Make sure that the project has been scanned once.

        Call it before work that sees the whole project without a look-up: a copy, a command.
        """
        with self._lock:
            self._watcher.scan_once()

    def now(self) -> int:
        """A time for `NotBefore` that every answer so far lies before."""
        with self._lock:
            return self._answers.now()

    def begin_item(self, item: str, parent: str | None = None) -> None:
        with self._lock:
            self._open[item] = _OpenItem(Start.now())
            if parent is not None:
                self._items.introduce(item, parent)

    def keep_item(
        self, item: str, signature: str, kept: Kept, own_files: list[str], whole_project: bool
    ) -> None:
        """It rests on its own files, on the grounds of its calls, and on the project if asked."""
        with self._lock:
            self._watcher.expire()
            state = self._item(item)
            del self._open[item]
            grounds = list(state.calls.values())
            others = [p for p in own_files if not any(p in each.files for each in grounds)]
            if others or whole_project:
                outset = self._freshness.begin(DeclaredInputs(others))
                trace = UNTRACED if whole_project else Trace()
                grounds.append(self._freshness.finish(outset, trace, state.start, copied=True))
            self._items.put(item, signature, kept, list(state.calls), grounds)
            scopes = [scope for each in grounds for scope in each.scopes]
            unsettled = state.paid and bool(self._unsettled_answers)
            if scopes and (unsettled or (whole_project and not self._watcher.is_current)):
                self._unsettled_items.append((item, scopes))

    def kept_items(self) -> dict[str, Kept]:
        """As the last runs left them, without payloads."""
        return self._items.all()

    def carry(self, item: str, signature: str) -> Kept | None:
        """The item's last outcome, if it has this signature and all its grounds hold."""
        with self._lock:
            self._watcher.expire()
            stored = self._items.get(item)
            if stored is None or not stored.trusted or stored.signature != signature:
                return None
            if any(map(self._freshness.why_not, stored.grounds)):
                return None
            if stored.used != today():
                place = digest(self._workflow, item)
                self._marks.append(self._items.mark_used(item))
                self._marks.append(Answers.mark_all_used(place, stored.calls))
            return stored.kept

    def last_calls(self, item: str) -> list[str]:
        """Digests of the calls in the item's last run, or of all if it never ended."""
        stored, place = self._items.get(item), digest(self._workflow, item)
        return self._answers.keys_of(place) if stored is None else stored.calls

    def answers_holding(self, item: str, fresh: NotBefore | None = None) -> tuple[int, int]:
        """Of the item's last calls: how many would replay, and how many there are."""
        with self._lock:
            self._watcher.expire()
            place, calls = digest(self._workflow, item), self.last_calls(item)
            wanted = [call for call in calls if not self._is_unwanted(place, call, fresh)]
            return sum(self._find(place, call)[0] is not None for call in wanted), len(calls)

    @contextmanager
    def own_edit(
        self, files: list[str], after: Mapping[str, str | None] | None = None
    ) -> Iterator[None]:
        """Wrap the write of a landing, so that it never counts as a change. Look-ups wait.

        `after` gives the blob id of the bytes that each file is to get, or None for a deletion.
        After a kill inside the block, only that can tell this edit from a later one of the user's.
        """
        with self._lock, self._own.writing(files, after or {}):
            self._watcher.follow(files)
            yield

    def close(self) -> None:
        with self._lock:
            if self._unsettled_answers or self._unsettled_items:
                self._watcher.check(thorough=True)
            marks, self._marks = self._marks, []
            self._journal.write_all(marks)

    def _find(
        self, item: str, call: str, outset: InputState | None = None, *, in_copy: bool = True
    ) -> tuple[Stored | None, str]:
        """The newest answer that holds, or else why the newest one does not."""
        reasons = []
        for stored in self._answers.of(item, call):
            if stored is None:
                reasons.append("a secret in the answer changed")
            elif why := self._freshness.why_not(stored.grounds, in_copy=in_copy):
                reasons.append(why)
            elif outset and not self._freshness.names_the_same(
                outset, stored.names, stored.grounds
            ):
                reasons.append("inputs changed")
            else:
                return stored, ""
        return None, next(iter(reasons), "")

    def _is_unwanted(self, item: str, call: str, fresh: NotBefore | None) -> bool:
        moment = fresh(call) if fresh else 0
        return moment > 0 and self._answers.predate(item, call, moment)

    def _item(self, name: str) -> _OpenItem:
        item = self._open.get(name)
        if item is None:
            item = self._open[name] = _OpenItem(Start.now())
        return item

    def _settle(self, touched: dict[str, int]) -> None:
        """Correct what was stored under a tree that has turned out to be out of date."""
        statements = []
        if touched:
            tree = self._watcher.tree()
            latest_first = sorted(touched, key=touched.__getitem__, reverse=True)
            found: dict[SearchScope, str | None] = {}

            def latest_in(scopes: list[SearchScope]) -> str | None:
                for scope in set(scopes) - found.keys():
                    found[scope] = first_covered([scope], latest_first)
                paths = filter(None, map(found.get, scopes))
                return max(paths, key=touched.__getitem__, default=None)

            for row, start, grounds in self._unsettled_answers:
                if path := latest_in(grounds.scopes):
                    if touched[path] >= start:
                        grounds.spoiled = path
                    else:  # the call came after the change, so it saw the present tree
                        tree.save(self._journal)
                        grounds.tree = tree.id
                    statements.append(Answers.revise(row, grounds))
            spoil = self._items.spoil
            statements += [spoil(item) for item, s in self._unsettled_items if latest_in(s)]
        self._journal.write_all(statements)
        self._unsettled_answers.clear()
        self._unsettled_items.clear()
