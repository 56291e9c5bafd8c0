from collections.abc import Collection

from harness.dsl import plan


class Warmer:
    def __init__(self, worker_id: str) -> None:
        pass

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass


def wait_until_warm(plugins: Collection[plan.Plugin]) -> None:
    pass
