"""`one_at_a_time`: runs with the same value take turns, in the order that they were accepted."""

from django.db import IntegrityError
from django.db.models import Exists, OuterRef, Q

from harness import values
from harness.engine import signals
from harness.models import Run, connections
from harness.net.keys import keyring

LOOK_AGAIN_MS = 10_000  # in case the run ahead crashed between ending and passing the turn


def digest(agent: str, tenant: str, value: str) -> bytes:
    return keyring().digest("turn", values.encode([agent, tenant, value]))


def take(run_id: str) -> bool:
    """The unique index on the holder decides a race; looking ahead only keeps the order."""
    others = Run.objects.filter(turn=OuterRef("turn")).exclude(pk=OuterRef("pk"))
    ahead = others.filter(Q(has_turn=True) | Q(pk__lt=OuterRef("pk")))
    mine = Run.objects.filter(Q(has_turn=True) | ~Exists(ahead), pk=run_id)
    with connections.borrowed():
        try:
            return bool(mine.update(has_turn=True))
        except IntegrityError:
            return False


def pass_on(turn: bytes) -> None:
    """After the commit that freed the turn, so whoever saw it taken is in the line by now."""
    with connections.borrowed():
        line = Run.objects.filter(turn=turn).order_by("pk")
        if following := line.values_list("pk", flat=True).first():
            signals.nudge(following)
