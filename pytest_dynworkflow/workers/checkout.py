"""The controller's files at the start of a run, which every remote worker must have too."""

import time

from pytest_dynworkflow.project.project import Project

_NAMED = 5


class Checkout:
    def __init__(self, project: Project) -> None:
        self.taken = time.time()
        self._files = project.digest()

    def difference(self, theirs: dict[str, str]) -> str:
        """Empty when there is none."""
        paths = self._files.keys() | theirs.keys()
        files = sorted(path for path in paths if self._files.get(path) != theirs.get(path))
        if not files:
            return ""
        more = f" and {len(files) - _NAMED} more" if len(files) > _NAMED else ""
        return (
            f"its checkout differs from this one in {', '.join(files[:_NAMED])}{more}. "
            "Bring it to the same commit, with the same uncommitted changes"
        )
