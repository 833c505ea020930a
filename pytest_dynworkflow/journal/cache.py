"""What one job remembers: answers and outcomes, each for as long as its dependencies hold."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pytest_dynworkflow.journal.answers import AnswerId, AnswerTable, StoredAnswer, key_digest
from pytest_dynworkflow.journal.capture import DependencyRecorder, InputState
from pytest_dynworkflow.journal.database import files_of, today
from pytest_dynworkflow.journal.dependencies import (
    WHOLE_PROJECT,
    Dependencies,
    SearchScope,
)
from pytest_dynworkflow.journal.file_times import StartTime
from pytest_dynworkflow.journal.outcomes import ItemSummary, OutcomeTable, StoredItem
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.snapshots import SnapshotTable
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.validity import ProbeRepeater, Validity
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import Trace
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.repository import RepositoryState

NotBefore = Callable[[str], int]
"""Gives, for the digest of a call, the time from which on its answers are wanted. 0 wants all."""

# Each note of Python's writes starts git, so a stream of replayed items shares one.
_SECONDS_BETWEEN_NOTES = 0.1


@dataclass(frozen=True, slots=True)
class PendingCall:
    """What the cache knew of a call when it was looked up, and needs to record its answer."""

    key: CallKey
    inputs: InputState
    start: StartTime
    repository: RepositoryState
    """What was staged and committed before the call."""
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

    calls: dict[str, Dependencies] = field(default_factory=dict)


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
        repeater: ProbeRepeater,
        *,
        rehearsal: bool = False,
        continues_run: bool = False,
    ) -> None:
        """A rehearsal's outcomes are kept apart, since they say nothing about a real run."""
        if journal.path is not None:
            project.exclude(files_of(journal.path.absolute()))
        self.outdated: set[str] = set()
        """Items that asked the same as before in a copy, and whose answer no longer held."""
        self._journal = journal
        self._workflow = workflow
        self._lock = threading.RLock()
        self._project = project
        snapshots = SnapshotTable(journal)
        self._answers = AnswerTable(journal, snapshots)
        self._outcomes = OutcomeTable(
            journal, snapshots, f"{workflow}\0rehearsal" if rehearsal else workflow
        )
        self._own = OwnEdits(journal, project, workflow)
        never_changes = [workflow, *workflow_files]
        self._watcher = ChangeWatcher(
            journal, snapshots, project, self._own, never_changes, self._correct
        )
        unlisted = self._unlisted = UnlistedFiles(project, self._watcher)
        self._recorder = DependencyRecorder(project, self._own, self._watcher, unlisted)
        self._validity = Validity(
            project, self._own, self._watcher, unlisted, repeater, continues_run=continues_run
        )
        self._steps_seen: set[str] = set()
        self._open: dict[str, _OpenItem] = {}
        self._unchecked_answers: list[_UncheckedAnswer] = []
        self._start: Dependencies | None = None
        """The whole project, as it was before the first item."""
        self._project_was_touched = False
        self._unnoted_writes: set[str] = set()
        self._next_note_of_writes = 0.0
        self._uses: list[Statement] = []
        """Notes that something was used today, which are all written at the end."""

    def look_up(
        self,
        key: CallKey,
        declared: DeclaredInputs,
        *,
        fresh: NotBefore | None = None,
        wait: bool = True,
    ) -> Hit | Miss:
        """Begin a call: find an answer that holds, and count it among the item's dependencies.

        Unless it is to `wait` while probes are repeated, it raises ProbesNeeded.
        """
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
            found = (
                "asked afresh"
                if afresh
                else self._find(item, call, inputs, in_copy=in_copy, wait=wait)
            )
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
            if not inputs.speaks_for_the_agent or inputs.dependencies.scopes:
                self._watcher.snapshot()  # a file that is deleted during the call leaves no time
            return Miss(self._pending(key, declared, inputs, not_before), why)

    def record(self, pending: PendingCall, answer: Answer, trace: Trace, prompt: str = "") -> None:
        """Store a call's answer, so that no kill can lose it. Raises JournalFailed."""
        with self._lock:
            self._watcher.expire(urgent=True)
            key = pending.key
            inputs = pending.inputs
            edited = answer.edit.files if answer.edit else ()
            surroundings = replace(self._project_at_start(), repository=pending.repository)
            dependencies = self._recorder.after(inputs, trace, pending.start, surroundings, edited)
            if WHOLE_PROJECT in dependencies.scopes:
                self._recorder.add_named_ignored_files(dependencies, prompt, pending.start)
            self._outcomes.reopen(key.item)
            id = self._answers.add(
                key, inputs.names, dependencies, answer, not_before=pending.not_before
            )
            self._open_item(key.item).calls[id.call] = dependencies
            needs_snapshot = dependencies.snapshot and dependencies.spoiled_by is None
            if needs_snapshot and not self._watcher.is_current:
                since = inputs.changes_count_from(pending.start)
                self._unchecked_answers.append(_UncheckedAnswer(id, since, dependencies))

    def will_write(self, path: str) -> None:
        """Note that the workflow's own Python is about to write a file, which is then no change."""
        with self._lock:
            if path not in self._watcher.python_writes:
                self._watcher.python_writes[path] = self._watcher.staged_id(path)
            self._unnoted_writes.add(path)

    def note_late_writes(self, journal: Journal) -> None:
        """Store the writes that came after `close`, in the journal as it was opened again."""
        own = OwnEdits(journal, self._project, self._workflow)
        before = self._watcher.python_writes
        own.note_python_writes(before, self._project.hash_as_staged(before))

    def now(self) -> int:
        """Return a time for `NotBefore` that every answer so far lies before."""
        with self._lock:
            return self._answers.now()

    def begin_item(self, item: str, parent: str | None = None) -> None:
        with self._lock:
            self._project_at_start()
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
        landed: Sequence[str] = (),
    ) -> None:
        """Store how an item ended.

        The outcome depends on the item's calls, on the whole project, and on its `landed` files
        staying as they are. `payload` is what `holding_outcome` gives back.
        """
        with self._lock:
            if self._unnoted_writes and time.monotonic() > self._next_note_of_writes:
                self._note_python_writes(self._unnoted_writes)
                self._unnoted_writes.clear()
                self._next_note_of_writes = time.monotonic() + _SECONDS_BETWEEN_NOTES
            calls = self._open_item(item).calls
            del self._open[item]
            spoiled = any(each.spoiled_by is not None for each in calls.values())
            stored = StoredItem(
                complete=not spoiled and not self._project_was_touched,
                last_used=today(),
                signature=signature,
                calls=list(calls),
                dependencies=list(calls.values()),
                project=self._project_at_start(),
                landed={path: self._validity.landed_state(path) for path in landed},
                payload=payload,
            )
            self._outcomes.put(item, summary, stored)

    def summaries(self) -> dict[str, ItemSummary]:
        """Return how each item ended in the last run that had it."""
        return self._outcomes.summaries()

    def holding_outcome(self, item: str, signature: str) -> StoredItem | None:
        """Return the item's last outcome, if it is handed the same and all its calls hold."""
        with self._lock:
            self._watcher.expire()
            stored = self._outcomes.get(item)
            if stored is not None and self._validity.calls_hold(stored, signature):
                return stored
            return None

    def project_is_unchanged(self, stored: StoredItem) -> bool:
        """Return whether the project is as that item's Python found it."""
        with self._lock:
            return self._validity.project_is_unchanged(stored)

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
            if self._unchecked_answers or self._outcomes.has_written:
                self._watcher.check(thorough=bool(self._unchecked_answers))
            self._note_python_writes(self._watcher.python_writes)
            self._journal.write_all(self._uses)
            self._uses = []

    def _pending(
        self, key: CallKey, declared: DeclaredInputs, inputs: InputState, not_before: int | None
    ) -> PendingCall:
        self._project_at_start()
        inputs.project_was_checked = self._watcher.is_current
        repository = self._watcher.repository()
        start = StartTime.now()
        if declared.copied_at is not None:
            start = StartTime.from_seconds(declared.copied_at)
        return PendingCall(key, inputs, start, repository, not_before)

    def _project_at_start(self) -> Dependencies:
        if self._start is None:
            self._start = Dependencies(
                scopes=[WHOLE_PROJECT],
                snapshot=self._watcher.save_first_snapshot(),
                repository=self._watcher.repository(),
                ignored=self._unlisted.times_of_all(),
            )
        return self._start

    def _note_python_writes(self, paths: Iterable[str]) -> None:
        before = {path: self._watcher.python_writes[path] for path in paths}
        if before:
            self._own.note_python_writes(before, self._project.hash_as_staged(before))

    def _find(
        self, item: str, call: str, inputs: InputState | None, *, in_copy: bool, wait: bool = True
    ) -> StoredAnswer | str | None:
        """Return the newest answer that holds, else why the newest does not, else None."""
        first_reason = None
        for stored in self._answers.of(item, call):
            why: str | None = "a secret in the answer changed"
            if stored is not None:
                why = self._validity.why_answer_is_outdated(
                    stored, inputs, in_copy=in_copy, wait=wait
                )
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

    def _corrections(self, touched: dict[str, int]) -> list[Statement]:
        latest_first = sorted(touched, key=touched.__getitem__, reverse=True)

        @functools.cache
        def latest_in_scope(scope: SearchScope) -> str | None:
            return self._watcher.first_in([scope], latest_first)

        def latest_in(scopes: list[SearchScope]) -> str | None:
            paths = filter(None, map(latest_in_scope, scopes))
            return max(paths, key=touched.__getitem__, default=None)

        statements = []
        for answer in self._unchecked_answers:
            path = latest_in(answer.dependencies.watched_scopes)
            if path is None:
                continue
            if touched[path] >= answer.changes_count_from:
                answer.dependencies.spoiled_by = path
            else:  # the call came after the change, so it saw the project as it is now
                answer.dependencies.snapshot = self._watcher.save_snapshot()
            statements.append(AnswerTable.revise(answer.id, answer.dependencies))
        if latest_in([WHOLE_PROJECT]):
            # Nothing tells which items' Python saw the change, or whether it will be taken back.
            self._project_was_touched = True
            statements.append(self._outcomes.spoil_new())
        return statements
