from collections.abc import Callable

from harness.access.principals import Principal
from harness.dsl.repository import Repository
from harness.releases.git import Commit


def propose(repository: Repository, history: Callable[[str | None], list[Commit]], by: str) -> None:
    pass


def release_pending(approver: Principal) -> bool:
    return False
