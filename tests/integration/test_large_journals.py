"""Whatever reads many journals takes as many at once as fit, however few that is."""

import pytest
from django.db.models import Sum
from django.db.models.functions import Length

from harness import chores
from harness.journal import reader
from harness.models import Event, Run
from tests.support.rehearsals import RAISED, preview, propose
from tests.support.trail import exported, refunded, sealed_and_verified


@pytest.fixture
def reads(world, monkeypatch):
    """How many journals each read took, of three of which two fit at once."""
    world.release()
    for _ in range(3):
        refunded(world, reason="x" * 20_000)
    counts, stored = [], reader.stored
    monkeypatch.setattr(reader, "BYTES_AT_ONCE", Run.objects.first().size * 5 // 2)
    monkeypatch.setattr(
        reader, "stored", lambda ids, **only: counts.append(len(ids)) or stored(ids, **only)
    )
    return counts


def test_a_runs_size_is_that_of_its_payloads_also_after_a_pause(world):
    world.release()
    run = refunded(world, "big-1")
    world.decide(world.pending()[0])
    assert world.ended(run)["status"] == "completed"
    assert Run.objects.get().size == Event.objects.aggregate(n=Sum(Length("payload")))["n"]


def test_the_patrol_takes_what_fits_and_goes_on_from_there(reads):
    Event.objects.filter(run=Run.objects.latest("pk"), seq=2).update(target="other")
    chores.do("patrol")
    assert not Run.objects.filter(broken=True).exists()
    chores.do("patrol")
    assert (max(reads), Run.objects.filter(broken=True).count()) == (2, 1)


def test_verifying(reads):
    assert (sealed_and_verified().runs, reads) == (3, [2, 1])


def test_exporting_the_trail(world, reads):
    ends = exported(world, "jsonl", kind="run_ended")
    assert (len(ends), reads) == (3, [2, 1])


def test_a_preview(world, reads):
    assert (preview(world, propose(world, RAISED))["runs"], reads) == (3, [2, 1])
