"""Coverage and spend, counted and worded once for every output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_dynworkflow.model.calls import AgentInfo, Usage
from pytest_dynworkflow.model.run import ItemRecord, Run
from pytest_dynworkflow.reports.text import counted, join_present, one_line
from pytest_dynworkflow.reports.verdict import Verdict, verdict_of, was_checked

# Worst first.
OUTCOMES = (
    "failed",
    "partial",
    "not run",
    "running",
    "pending",
    "rejected",
    "skipped",
    "passed",
    "deselected",
)


@dataclass(slots=True)
class Spend:
    """A sum of usages that remembers how many of them were unknown."""

    requests: int = 0
    cost: float | None = None
    tokens: int | None = None
    estimated: bool = False
    unknown_cost: int = 0
    unknown_tokens: int = 0

    def add(self, usage: Usage) -> None:
        """Count one request."""
        self.requests += 1
        if usage.cost is None:
            self.unknown_cost += 1
        else:
            self.cost = (self.cost or 0.0) + usage.cost
            self.estimated |= usage.estimated
        if (tokens := usage.tokens) is None:
            self.unknown_tokens += 1
        else:
            self.tokens = (self.tokens or 0) + tokens

    def include(self, other: Spend) -> None:
        """Add another sum to this one."""
        self.requests += other.requests
        self.estimated |= other.estimated
        self.unknown_cost += other.unknown_cost
        self.unknown_tokens += other.unknown_tokens
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost
        if other.tokens is not None:
            self.tokens = (self.tokens or 0) + other.tokens

    @property
    def cost_text(self) -> str:
        """The cost, as in `at least $0.42 (unknown for 1 request)`."""
        if self.cost is None or (self.unknown_cost and not self.cost):
            return "cost unknown"
        if 0 < self.cost < 0.0001:
            amount = "under $0.0001"
        elif 0 < self.cost < 0.01:
            amount = f"${self.cost:,.4f}"
        else:
            amount = f"${self.cost:,.2f}"
        remarks = []
        if self.estimated:
            remarks.append("estimated")
        if self.unknown_cost:
            amount = f"at least {amount}"
            remarks.append(f"unknown for {counted(self.unknown_cost, 'request')}")
        if remarks:
            return f"{amount} ({'; '.join(remarks)})"
        return amount

    @property
    def tokens_text(self) -> str:
        """The tokens, as in `81,000 tokens`."""
        if self.tokens is None:
            return "tokens unknown"
        if self.unknown_tokens:
            return f"at least {counted(self.tokens, 'token')}"
        return counted(self.tokens, "token")

    def __str__(self) -> str:
        if not self.requests:
            return "nothing spent"
        return f"{self.cost_text}, {self.tokens_text}"


def spend_of(usages: Iterable[Usage]) -> Spend:
    """Return the sum of these usages."""
    spend = Spend()
    for usage in usages:
        spend.add(usage)
    return spend


def outcome_of(item: ItemRecord) -> str:
    """Return the item's status, except that a gather with missing input has never passed."""
    if item.missing and item.status in ("passed", "rejected"):
        return "partial"
    return item.status


@dataclass(slots=True)
class Tally:
    """The totals of some items: one, a step's, or a run's."""

    total: int = 0
    checked: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    missing_inputs: int = 0
    """Inputs that gathers went without."""
    carried: int = 0
    """Items whose outcome comes from an earlier run."""
    calls: int = 0
    """Calls that reached an agent."""
    replayed: int = 0
    spent: Spend = field(default_factory=Spend)
    saved: Spend = field(default_factory=Spend)

    def add(self, item: ItemRecord) -> None:
        """Count one item, with its calls."""
        self.total += 1
        self.outcomes[outcome_of(item)] += 1
        if item.status == "pending":
            return
        self.checked += was_checked(item)
        self.missing_inputs += len(item.missing)
        self.carried += item.carried
        for call in item.calls:
            if call.state == "replayed":
                self.replayed += 1
                self.saved.add(call.saved or Usage())
            elif call.attempts and not item.carried:
                self.calls += 1
                attempts = call.attempts
                if call.state == "running":
                    # The attempt under way has no usage yet, which is not an unknown usage.
                    attempts = attempts[:-1]
                for attempt in attempts:
                    self.spent.add(attempt.usage)

    def include(self, other: Tally) -> None:
        """Add another tally to this one."""
        self.total += other.total
        self.checked += other.checked
        self.outcomes.update(other.outcomes)
        self.missing_inputs += other.missing_inputs
        self.carried += other.carried
        self.calls += other.calls
        self.replayed += other.replayed
        self.spent.include(other.spent)
        self.saved.include(other.saved)

    @property
    def unfinished(self) -> int:
        """How many items are pending or running."""
        return self.outcomes["pending"] + self.outcomes["running"]

    @property
    def coverage(self) -> str:
        """What was checked, as in `3 of 18 checked (15 failed, 3 passed)`."""
        if not self.total:
            return "no items"
        parts = [f"{self.outcomes[name]:,} {name}" for name in OUTCOMES if self.outcomes[name]]
        text = f"{self.checked:,} of {self.total:,} checked ({', '.join(parts)})"
        if self.missing_inputs:
            remark = "" if self.outcomes["partial"] else "partial: "
            text += f", {remark}{counted(self.missing_inputs, 'input')} missing"
        if self.carried:
            text += f", {self.carried:,} from an earlier run"
        return text

    @property
    def spending(self) -> str:
        """What was spent, as in `12 agent calls: $0.42, 81,000 tokens; 3 replayed ...`."""
        text = counted(self.calls, "agent call")
        if self.spent.requests > self.calls:
            text += f" in {self.spent.requests:,} attempts"
        if self.spent.requests:
            text += f": {self.spent}"
        if self.replayed:
            known = self.saved.cost is not None or self.saved.tokens is not None
            saving = f"which saved {self.saved}" if known else "saving unknown"
            text += f"; {self.replayed:,} replayed from the journal, {saving}"
        return text


@dataclass(slots=True)
class Totals:
    """The tallies of a run, by step and as a whole, and the verdict on it."""

    steps: dict[str, Tally]
    whole: Tally
    verdict: Verdict


def totals_of(run: Run) -> Totals:
    """Count a run. This is safe while another thread adds items."""
    steps = {step.name: Tally() for step in run.steps}
    for item in list(run.items.values()):
        if item.step not in steps:
            steps[item.step] = Tally()
        steps[item.step].add(item)
    whole = Tally()
    for tally in steps.values():
        whole.include(tally)
    return Totals(steps, whole, verdict_of(run))


def describe_agent(agent: AgentInfo) -> str:
    """Return an agent's name with what is known of it, as in `fast (claude, haiku, 2.1.0)`."""
    details = ["no model" if agent.no_model else agent.model, agent.version]
    if agent.preset not in (agent.name, "command"):
        details.insert(0, agent.preset)
    if known := join_present(", ", details):
        return f"{agent.name} ({known})"
    return agent.name


def junit_properties(item: ItemRecord) -> list[tuple[str, str]]:
    """Return an item's outcome, tokens and cost. Its reason is in the test case's message."""
    tally = Tally()
    tally.add(item)
    spent = tally.spent
    properties = [
        ("outcome", outcome_of(item)),
        ("calls", str(tally.calls)),
        ("replayed", str(tally.replayed)),
        ("tokens", "unknown" if spent.unknown_tokens else str(spent.tokens or 0)),
        ("cost", "unknown" if spent.unknown_cost else f"{spent.cost or 0:.6f}"),
    ]
    if spent.estimated:
        properties.append(("cost_estimated", "true"))
    if item.cause:
        properties.append(("cause", one_line(item.cause, 80)))
    if item.missing:
        properties.append(("partial", f"{counted(len(item.missing), 'input')} missing"))
    if item.edit:
        properties.append(("edit", item.edit.state))
    return properties
