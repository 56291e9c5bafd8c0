"""Which plugins may run on a host that can't confine them."""

from harness import cache
from harness.models import connections
from harness.models.plugin_hosts import Allowance
from harness.plugins import confinement


def _load(_: None) -> frozenset[str]:
    with connections.borrowed():
        return frozenset(Allowance.objects.values_list("name", flat=True))


_allowed = cache.Fresh(_load)


def barred(name: str) -> str:
    """Why this host won't run the plugin, or nothing if it will."""
    if not (obstacle := confinement.obstacle()) or name in _allowed(None):
        return ""
    return (
        f"the plugin '{name}' can't be confined on this host, because {obstacle}; "
        "an admin can allow it by name on the Plugins page"
    )
