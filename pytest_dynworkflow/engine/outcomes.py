"""Outcomes of earlier runs, for the items that a narrowed run does not run again."""

from __future__ import annotations

from pytest_dynworkflow.engine.fresh import found_wanting
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.outcomes import Kept
from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import LANDED, Edit
from pytest_dynworkflow.model.messages import ItemEnd
from pytest_dynworkflow.model.run import EditRecord
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode


class Outcomes:
    def __init__(self, memory: JobCache, project: Project, code: str) -> None:
        """`code` is a digest of the workflow's source, settings and agents."""
        self._memory = memory
        self._project = project
        self._code = digest(code, wire.LAYOUT)
        self._fed: dict[StepNode, str] = {}
        self.earlier = memory.kept_items()

    def keep(self, node: ItemNode, end: ItemEnd) -> None:
        record = node.record
        landed = end.edit if record.edit and record.edit.state in LANDED else None
        whole = (
            record.status in ("passed", "rejected")
            and (record.status == "rejected" or landed is end.edit)
            and all(section.kind != "file" for section in record.sections)
        )
        outcome = [record.reason, record.results, record.sections, node.ends_loop, end.edit]
        payload = wire.encode([*outcome, self._contents(landed)]) if whole else ""
        usage = [call.saved for call in record.calls if call.saved]
        usage += [attempt.usage for call in record.calls for attempt in call.attempts]
        seconds = record.seconds
        if any(call.saved for call in record.calls) and record.name in self.earlier:
            # What it takes when it has to ask is what the next run needs to know.
            seconds = max(seconds, self.earlier[record.name].seconds)
        kept = Kept(record.status, found_wanting(record), record.parent, seconds, usage, payload)
        self._memory.keep_item(
            record.name, self._signature(node), kept, end.files, end.whole_project
        )

    def carry(self, node: ItemNode) -> tuple[bool, Edit | None]:
        """Fill in the node's record if its last outcome still holds. Also returns its edit."""
        record = node.record
        kept = self._memory.carry(record.name, self._signature(node))
        if kept is None or not kept.payload or kept.status not in ("passed", "rejected"):
            return False, None
        reason, results, sections, ends_loop, edit, contents = wire.decode(kept.payload)
        passed = kept.status == "passed"
        if contents != self._contents(edit if passed else None):
            return False, None
        record.status = "passed" if passed else "rejected"
        record.reason, record.results, record.sections = reason, results, sections
        record.carried, node.ends_loop = True, ends_loop
        if edit:
            record.edit = EditRecord(edit.files, "already applied" if passed else "patch only")
        return True, edit

    def failed_its_gate(self, name: str) -> bool:
        kept = self.earlier.get(name)
        return kept is not None and kept.status == "failed" and kept.found_wanting

    def _contents(self, edit: Edit | None) -> list[str]:
        """The journal ignores the workflow's own edits, and so cannot tell that one was undone."""
        paths = [self._project.root / file for file in edit.files] if edit else []
        read = self._project.contents.read
        return [str(p.readlink()) if p.is_symlink() else read(str(p))[0] for p in paths]

    def _signature(self, node: ItemNode) -> str:
        stage = node.stage
        if stage not in self._fed:
            self._fed[stage] = digest(self._code, wire.encode(stage.feeds))
        history = [wire.encode(earlier.told()) for earlier in node.earlier_rounds]
        return digest(self._fed[stage], node.record.value or "", node.lineage, *history)
