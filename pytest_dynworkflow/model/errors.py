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
