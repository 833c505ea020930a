"""Stand-ins for driving the limiter and the scheduler by hand."""

from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.settings import Settings


class FakeClock(Clock):
    """Time passes only through `advance`."""

    def __init__(self):
        self.seconds = 0.0
        self.timers = []

    def now(self):
        return 1_800_000_000 + self.seconds

    def monotonic(self):
        return self.seconds

    def call_later(self, seconds, callback):
        self.timers.append((self.seconds + seconds, callback))

    def advance(self, seconds):
        self.seconds += seconds
        due = [timer for timer in self.timers if timer[0] <= self.seconds]
        self.timers = [timer for timer in self.timers if timer[0] > self.seconds]
        for _, callback in due:
            callback()


def settings(**changes):
    usual = dict.fromkeys(["agent", "baseline", "journal", "shard", "concurrency"])
    usual |= dict.fromkeys(["plan", "fresh", "last_failed", "failed_first"], False)
    usual |= {"apply": True, "max_calls": 1000, "max_tokens": None, "max_cost": None, "workers": 4}
    return Settings(**usual | changes)
