from harness.dsl.problems import Problem
from harness.dsl.repository import Repository


def problems(repository: Repository) -> list[Problem]:
    return []
