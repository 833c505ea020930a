"""The limiter and the retry policy, with a clock that the tests move."""

import threading

import pytest

from pytest_dynworkflow.agents.retry import Retries
from pytest_dynworkflow.engine.limiter import AttemptRequest, CommandRequest, Limiter
from pytest_dynworkflow.model.calls import AgentInfo, Failure, Reply, Usage
from pytest_dynworkflow.model.messages import Choice
from tests.engine.fakes import FakeClock, settings


class Client:
    """One call or command, which remembers what the limiter told it."""

    def __init__(self, limiter):
        self.limiter = limiter
        self.state = "waiting"
        self.reason = None
        self.permit = None

    def grant(self, permit=None):
        self.state = "running"
        self.permit = permit

    def refuse(self, reason):
        self.state = "refused"
        self.reason = reason

    def show_wait(self, reason):
        self.reason = reason

    def end(self, cause=None, retry_after=None, **usage):
        assert self.state == "running"
        self.state = "ended"
        if self.permit is None:
            self.limiter.command_ended(self)
        else:
            failure = cause and Failure(cause, "said the provider", retry_after)
            self.limiter.attempt_ended(self.permit, Reply("text", failure, Usage(**usage)))


class Scene:
    def __init__(self, **changes):
        self.clock = FakeClock()
        self.notices = []
        self.limiter = Limiter(
            settings(**changes), threading.RLock(), self.notices.append, self.clock
        )

    def call(self, *accounts):
        client = Client(self.limiter)
        choices = [Choice(AgentInfo(name, "command"), name, name) for name in accounts or ["a"]]
        request = AttemptRequest(client, choices, client.grant, client.refuse, client.show_wait)
        self.limiter.request(request)
        return client

    def command(self, exclusive=False):
        client = Client(self.limiter)
        self.limiter.request(CommandRequest(client, client.grant, client.refuse, exclusive))
        return client


def states(clients):
    return [client.state for client in clients]


def test_concurrency_holds_calls_back_in_their_order():
    scene = Scene(concurrency=2)
    calls = [scene.call() for _ in range(4)]
    assert calls[2].reason == "--wf-concurrency 2"
    calls[1].end()
    assert states(calls) == ["running", "ended", "running", "waiting"]


@pytest.mark.parametrize(
    ("cap", "usage", "reason"),
    [
        ({"max_calls": 2}, {}, "--wf-max-calls 2"),
        ({"max_tokens": 10}, {"input_tokens": 5}, "--wf-max-tokens 10"),
        ({"max_cost": 0.5}, {"cost": 0.25}, "--wf-max-cost 0.5"),
    ],
)
def test_a_budget_refuses_calls_but_no_commands(cap, usage, reason):
    scene = Scene(**cap)
    for _ in range(2):
        scene.call().end(**usage)
    assert scene.call().reason == f"budget reached: {reason}"
    assert scene.command().state == "running"


def test_a_cap_that_cannot_be_counted_stops_the_run():
    scene = Scene(max_cost=1.0)
    scene.call().end()
    assert "--wf-max-cost cannot be kept" in scene.call().reason


def test_pauses_double_until_the_account_is_given_up():
    scene = Scene()
    call = scene.call()
    for pause in (1, 2, 4, 8, 16, 32, 64):
        call.end("overload")
        call = scene.call()
        scene.clock.advance(pause - 0.25)
        assert call.state == "waiting"
        scene.clock.advance(0.25)
    call.end("overload")
    assert scene.call().reason.startswith("a stopped (overload)")


def test_a_success_resets_the_pause():
    scene = Scene()
    scene.call().end("overload")
    scene.clock.advance(1)
    scene.call().end()
    scene.call().end("overload")
    scene.clock.advance(1)
    assert scene.call().state == "running"


def test_attempts_that_overlapped_count_as_one_overload():
    scene = Scene()
    for call in [scene.call() for _ in range(10)]:
        call.end("rate limit")
    scene.clock.advance(1)
    assert scene.call().state == "running"


def test_the_provider_sets_the_pause_of_its_own_account_only():
    scene = Scene()
    scene.call().end("rate limit", retry_after=30)
    calls = [scene.call(), scene.call("b")]
    scene.clock.advance(29)
    assert states(calls) == ["waiting", "running"]
    assert calls[0].reason.startswith("rate limit, until ")
    scene.clock.advance(1)
    assert calls[0].state == "running"


def test_a_throttled_account_narrows_and_widens_again():
    scene = Scene()
    calls = [scene.call() for _ in range(3)]
    calls.pop().end("rate limit")
    scene.clock.advance(1)
    calls += [scene.call() for _ in range(10)]
    widths = []
    for call in calls[:5]:
        widths.append(states(calls).count("running"))
        call.end()
    assert widths == [2, 2, 2, 2, 3]


@pytest.mark.parametrize(
    ("cause", "retry_after"),
    [("quota", None), ("login", None), ("unknown model", None), ("rate limit", 3600)],
)
def test_a_stopped_account_hands_over_to_the_fallback(cause, retry_after):
    scene = Scene()
    scene.call("a", "b").end(cause, retry_after)
    assert scene.call("a", "b").permit.index == 1
    assert scene.notices[0].endswith("b took over.")
    assert ("it resets at 2027-" in scene.call("a").reason) == bool(retry_after)


def test_a_measurement_runs_alone_and_nothing_overtakes_it():
    scene = Scene()
    before = [scene.call(), scene.command()]
    measurement = scene.command(exclusive=True)
    after = [scene.call(), scene.command()]
    for client in before:
        assert states([measurement, *after]) == ["waiting"] * 3
        client.end()
    assert states([measurement, *after]) == ["running", "waiting", "waiting"]
    measurement.end()
    assert states(after) == ["running", "running"]


def test_an_owner_that_ends_gives_back_all_that_it_held_or_waited_for():
    scene = Scene()
    running = scene.command(exclusive=True)
    waiting, other = scene.call(), scene.call()
    scene.limiter.release(waiting)
    scene.limiter.release(running)
    assert states([waiting, other]) == ["refused", "running"]


@pytest.mark.parametrize(
    ("cause", "attempts"),
    [
        ("invalid answer", {None: 3, 0: 1, 4: 5}),
        ("overload", {None: 6, 0: 1, 1: 6}),
        ("timeout", {None: 1, 0: 1, 2: 3}),
        ("too long", {None: 1, 2: 1}),
    ],
)
def test_how_often_a_call_is_attempted(cause, attempts):
    failure = Failure(cause, "")
    for given, expected in attempts.items():
        retries, made = Retries(given), 1
        retries.count(failure)
        while retries.allow_another_after(failure):
            made += 1
            retries.count(failure)
        assert made == expected
