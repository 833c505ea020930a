"""Errors that users meet. Each message says what is wrong, where, and what to do."""


class WorkflowError(Exception):
    """Base of every error that is shown as a message, without a traceback through this package."""


class SetupError(WorkflowError):
    """A mistake in settings or in the workflow itself. It stops the run as a usage error."""


class ItemError(WorkflowError):
    """Something that fails one item and leaves the others alone."""


class AgentError(ItemError):
    """A call ended without a usable answer."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(f"{cause}: {message}")
        self.cause = cause


class UnplacedFinding(ItemError):
    """A finding names a file or a line that does not exist, so nobody can judge it."""

    def __init__(self, title: str, problem: str) -> None:
        super().__init__(
            f"the finding {title!r:.120} could not be placed: {problem}. Judge it yourself, or "
            "run the item that gave it with --wf-fresh."
        )


class GateError(ItemError, AssertionError):
    """The work itself was found wanting, as by a failed assert: `--lf` asks for it afresh."""

    @property
    def reason(self) -> str:
        """The first line. It holds no output of a command, so a later prompt can quote it."""
        return str(self).partition("\n")[0]


# The next three are no `Exception`, so that a step's `except Exception` lets them through.


class Rejected(BaseException):
    """The step's gate said no."""


class CutOff(BaseException):
    """A budget, a quota or a logout keeps the item from going on."""


class StartOver(BaseException):
    """An item that retraced its landed edit needs a new answer, on the tree as it is now."""
