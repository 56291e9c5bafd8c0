"""Which version takes a request."""

from dataclasses import dataclass

from harness.cache import Fresh
from harness.errors import Conflict, NotFound
from harness.models import Agent, Change, connections
from harness.versions import plans


@dataclass(frozen=True, slots=True)
class Route:
    stable: int | None
    pending_change: int | None


def _load(name: str) -> Route | None:
    with connections.borrowed():
        agent = Agent.objects.select_related("stable").filter(name=name).first()
        if agent is None:
            return None
        if agent.stable:
            return Route(agent.stable.version_id, None)
        pending = Change.objects.filter(agent=name, status=Change.Status.PENDING)
        return Route(None, pending.values_list("id", flat=True).first())


def _is_anything_released(_: None) -> bool:
    with connections.borrowed():
        return Change.objects.filter(released_at__isnull=False).exists()


route_of = Fresh(_load)
anything_released = Fresh(_is_anything_released)


def choose(name: str) -> plans.Compiled:
    route = route_of(name)
    if route is None:
        raise NotFound(f"There is no agent named '{name}'.")
    if route.stable is None:
        raise Conflict(
            f"The agent '{name}' is not released yet: change {route.pending_change} is pending."
        )
    return plans.compiled(route.stable)
