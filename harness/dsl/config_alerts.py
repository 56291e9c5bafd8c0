"""The keys of `alerts` in bizbuddy.yaml."""

from harness.dsl.config_base import Section
from harness.dsl.problems import Place


class Alerts(Section):
    pass


def check(alerts: Alerts, at: Place) -> None:
    pass
