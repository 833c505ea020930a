"""What one job remembers: answers and outcomes, each for as long as its dependencies hold."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_dynworkflow.journal.answers import AnswerId, AnswerTable, StoredAnswer, key_digest
from pytest_dynworkflow.journal.capture import DependencyRecorder, InputState
from pytest_dynworkflow.journal.database import files_of, today
from pytest_dynworkflow.journal.dependencies import Dependencies, SearchScope, first_covered
from pytest_dynworkflow.journal.file_times import StartTime
from pytest_dynworkflow.journal.outcomes import ItemSummary, OutcomeTable, StoredItem
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.validity import Validity
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Trace
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.project import Project

NotBefore = Callable[[str], int]
"""Gives, for the digest of a call, the time from which on its answers are wanted. 0 wants all."""


@dataclass(frozen=True, slots=True)
class PendingCall:
    """What the cache knew of a call when it was looked up, and needs to record its answer."""

    key: CallKey
    inputs: InputState
    start: StartTime
    in_copy: bool
    not_before: int | None
    """For a call that is asked afresh, the time of that request."""


@dataclass(frozen=True, slots=True)
class Hit:
    """A look-up that found an answer which holds."""

    pending: PendingCall
    answer: Answer
    stored_at: int


@dataclass(frozen=True, slots=True)
class Miss:
    """A look-up that found no answer which holds."""

    pending: PendingCall
    why: str


@dataclass(slots=True)
class _OpenItem:
    """An item that runs now, with the dependencies of its calls so far."""

    start: StartTime = field(default_factory=StartTime.now)
    calls: dict[str, Dependencies] = field(default_factory=dict)
    has_new_answer: bool = False


@dataclass(frozen=True, slots=True)
class _UncheckedAnswer:
    """An answer that was stored under a snapshot which may have been out of date."""

    id: AnswerId
    changes_count_from: int
    dependencies: Dependencies


class JobCache:
    """One job's view of the journal. It is thread-safe, and several may share a journal."""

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
        self.outdated: set[str] = set()
        """Items that asked the same as before in a copy, and whose answer no longer held."""
        self._journal = journal
        self._workflow = workflow
        self._lock = threading.RLock()
        self._answers = AnswerTable(journal)
        self._outcomes = OutcomeTable(journal, f"{workflow}\0rehearsal" if rehearsal else workflow)
        self._own = OwnEdits(journal, project, workflow)
        never_changes = [workflow, *workflow_files]
        self._watcher = ChangeWatcher(journal, project, self._own, never_changes, self._correct)
        unlisted = UnlistedFiles(project, self._watcher)
        self._recorder = DependencyRecorder(project, self._own, self._watcher, unlisted)
        self._validity = Validity(project, self._own, self._watcher, unlisted)
        self._steps_seen: set[str] = set()
        self._open: dict[str, _OpenItem] = {}
        self._unchecked_answers: list[_UncheckedAnswer] = []
        self._unchecked_items: list[tuple[str, list[SearchScope]]] = []
        self._uses: list[Statement] = []
        """Notes that something was used today, which are all written at the end."""

    def look_up(
        self, key: CallKey, declared: DeclaredInputs, *, fresh: NotBefore | None = None
    ) -> Hit | Miss:
        """Begin a call: find an answer that holds, and count it among the item's dependencies."""
        with self._lock:
            # The step before may have written files for this one.
            step = key.item.partition("[")[0]
            self._watcher.expire(urgent=step not in self._steps_seen)
            self._steps_seen.add(step)
            item = digest(key.workflow, key.item)
            call = key_digest(key)
            calls = self._open_item(key.item).calls
            in_copy = declared.copied_at is not None
            inputs = self._recorder.before(declared)
            not_before = self._open_request(item, call, fresh)
            afresh = not_before is not None
            found = "asked afresh" if afresh else self._find(item, call, inputs, in_copy=in_copy)
            if isinstance(found, StoredAnswer):
                calls[call] = found.dependencies
                if found.last_used != today():
                    self._uses.append(AnswerTable.mark_used(found.id))
                return Hit(
                    self._pending(key, declared, inputs, not_before), found.answer, found.id.made
                )
            if found is not None and in_copy and not afresh:
                self.outdated.add(key.item)
            why = found or self._answers.why_new(item, key, calls)
            calls[call] = Dependencies(inputs.dependencies.files, inputs.dependencies.outside)
            if inputs.follows_searches or inputs.dependencies.scopes:
                self._watcher.snapshot()  # a file that is deleted during the call leaves no time
            return Miss(self._pending(key, declared, inputs, not_before), why)

    def record(self, pending: PendingCall, answer: Answer, trace: Trace) -> None:
        """Store a call's answer, so that no kill can lose it. Raises JournalFailed."""
        with self._lock:
            self._watcher.expire(urgent=True)
            key = pending.key
            inputs = pending.inputs
            edited = answer.edit.files if answer.edit else ()
            dependencies = self._recorder.after(
                inputs, trace, pending.start, saw_start=pending.in_copy, edited=edited
            )
            self._outcomes.reopen(key.item)
            id = self._answers.add(
                key, inputs.names, dependencies, answer, not_before=pending.not_before
            )
            item = self._open_item(key.item)
            item.calls[id.call] = dependencies
            item.has_new_answer = True
            needs_snapshot = dependencies.scopes and dependencies.spoiled_by is None
            if needs_snapshot and not self._watcher.is_current:
                since = inputs.changes_count_from(pending.start)
                self._unchecked_answers.append(_UncheckedAnswer(id, since, dependencies))

    def scan_once(self) -> None:
        """Make sure that the project has been scanned.

        Call it before work that sees the whole project without a look-up: a copy, a command.
        """
        with self._lock:
            self._watcher.scan_once()

    def now(self) -> int:
        """Return a time for `NotBefore` that every answer so far lies before."""
        with self._lock:
            return self._answers.now()

    def begin_item(self, item: str, parent: str | None = None) -> None:
        with self._lock:
            self._open[item] = _OpenItem()
            if parent is not None:
                self._outcomes.introduce(item, parent)

    def keep_item(
        self,
        item: str,
        summary: ItemSummary,
        signature: str,
        payload: str,
        *,
        files: Sequence[str] = (),
        whole_project: bool = False,
        landed: Sequence[str] = (),
    ) -> None:
        """Store how an item ended.

        The outcome depends on the item's calls, on `files`, on the whole project if that is asked
        for, and on its `landed` files staying as they are. `payload` is for `holding_outcome`.
        """
        with self._lock:
            self._watcher.expire()
            state = self._open_item(item)
            del self._open[item]
            dependencies = list(state.calls.values())
            others = [p for p in files if not any(p in each.files for each in dependencies)]
            if others or whole_project:
                inputs = self._recorder.before(DeclaredInputs(others))
                trace = UNTRACED if whole_project else Trace()
                own = self._recorder.after(inputs, trace, state.start, saw_start=True)
                dependencies.append(own)
            stored = StoredItem(
                complete=all(each.spoiled_by is None for each in dependencies),
                last_used=today(),
                signature=signature,
                calls=list(state.calls),
                dependencies=dependencies,
                landed={path: self._validity.landed_state(path) for path in landed},
                payload=payload,
            )
            self._outcomes.put(item, summary, stored)
            scopes = [scope for each in dependencies for scope in each.scopes]
            has_unchecked_answer = state.has_new_answer and bool(self._unchecked_answers)
            saw_unchecked_project = whole_project and not self._watcher.is_current
            if scopes and (has_unchecked_answer or saw_unchecked_project):
                self._unchecked_items.append((item, scopes))

    def summaries(self) -> dict[str, ItemSummary]:
        """Return how each item ended in the last run that had it."""
        return self._outcomes.summaries()

    def holding_outcome(self, item: str, signature: str) -> StoredItem | None:
        """Return the item's last outcome if it still holds."""
        with self._lock:
            self._watcher.expire()
            stored = self._outcomes.get(item)
            if stored is not None and self._validity.outcome_holds(stored, signature):
                return stored
            return None

    def mark_used(self, item: str, stored: StoredItem) -> None:
        """Keep an outcome that is reused, and the answers behind it, from being pruned."""
        if stored.last_used != today():
            with self._lock:
                self._uses.append(self._outcomes.mark_used(item))
                self._uses.append(AnswerTable.mark_all_used(self._id_of(item), stored.calls))

    def last_calls(self, item: str) -> list[str]:
        """Return the digests of the calls in the item's last run, or of all if it never ended."""
        stored = self._outcomes.get(item)
        if stored is None:
            return self._answers.calls_of(self._id_of(item))
        return stored.calls

    def answers_holding(self, item: str, fresh: NotBefore | None = None) -> tuple[int, int]:
        """Return how many of the item's last calls would replay, and how many there are."""
        with self._lock:
            self._watcher.expire()
            id = self._id_of(item)
            calls = self.last_calls(item)
            wanted = [call for call in calls if self._open_request(id, call, fresh) is None]
            found = [self._find(id, call, None, in_copy=True) for call in wanted]
            return sum(isinstance(each, StoredAnswer) for each in found), len(calls)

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
            if self._unchecked_answers or self._unchecked_items:
                self._watcher.check(thorough=True)
            self._journal.write_all(self._uses)
            self._uses = []

    def _pending(
        self, key: CallKey, declared: DeclaredInputs, inputs: InputState, not_before: int | None
    ) -> PendingCall:
        inputs.project_was_checked = self._watcher.is_current
        if declared.copied_at is None:
            return PendingCall(key, inputs, StartTime.now(), False, not_before)
        return PendingCall(
            key, inputs, StartTime.from_seconds(declared.copied_at), True, not_before
        )

    def _find(
        self, item: str, call: str, inputs: InputState | None, *, in_copy: bool
    ) -> StoredAnswer | str | None:
        """Return the newest answer that holds, else why the newest does not, else None."""
        first_reason = None
        for stored in self._answers.of(item, call):
            why: str | None = "a secret in the answer changed"
            if stored is not None:
                why = self._validity.why_answer_is_outdated(stored, inputs, in_copy=in_copy)
                if why is None:
                    return stored
            first_reason = first_reason or why
        return first_reason

    def _open_request(self, item: str, call: str, fresh: NotBefore | None) -> int | None:
        """Return the time of a request to ask this call afresh, unless that was done since."""
        moment = fresh(call) if fresh else 0
        if moment and not self._answers.has_answer_since(item, call, moment):
            return moment
        return None

    def _id_of(self, item: str) -> str:
        return digest(self._workflow, item)

    def _open_item(self, name: str) -> _OpenItem:
        if name not in self._open:
            self._open[name] = _OpenItem()
        return self._open[name]

    def _correct(self, touched: dict[str, int]) -> None:
        """Correct what was stored since the last check, now that these files were found touched."""
        if touched:
            self._journal.write_all(self._corrections(touched))
        self._unchecked_answers.clear()
        self._unchecked_items.clear()

    def _corrections(self, touched: dict[str, int]) -> list[Statement]:
        latest_first = sorted(touched, key=touched.__getitem__, reverse=True)

        @functools.cache
        def latest_in_scope(scope: SearchScope) -> str | None:
            return first_covered([scope], latest_first)

        def latest_in(scopes: list[SearchScope]) -> str | None:
            paths = filter(None, map(latest_in_scope, scopes))
            return max(paths, key=touched.__getitem__, default=None)

        statements = []
        for answer in self._unchecked_answers:
            path = latest_in(answer.dependencies.scopes)
            if path is None:
                continue
            if touched[path] >= answer.changes_count_from:
                answer.dependencies.spoiled_by = path
            else:  # the call came after the change, so it saw the project as it is now
                answer.dependencies.snapshot = self._watcher.save_snapshot()
            statements.append(AnswerTable.revise(answer.id, answer.dependencies))
        for item, scopes in self._unchecked_items:
            if latest_in(scopes):
                statements.append(self._outcomes.spoil(item))
        return statements
