"""Runs to replay, and changes to try them on."""

from harness.replay import previews
from tests.support import shop

REFUND, TOOL = "agents/refund.yaml", "tools/issue_refund.yaml"


def edited(path, old, new):
    assert old in shop.CONFIG[path]
    return {path: shop.CONFIG[path].replace(old, new)}


def refund(world, order="small", decision=None, **more):
    run = world.invoke("refund", {"order_id": order}, **more)
    if decision:
        world.decide(world.pending()[0], decision)
    return world.ended(run)


def propose(world, files, agent="refund"):
    synced = world.propose(files)
    assert not synced.problems, "\n".join(map(str, synced.problems))
    return next(change for change in synced.pending if change.agent == agent)


def replay(world, run, version=None, who="olivia"):
    body = {"version": version} if version else {}
    response = world.post(who, f"/runs/{run['run_id']}/replay", body)
    assert response.status_code == 200, response.text
    return response.data


def kinds(found):
    return [each["kind"] for each in found["differences"]]


def preview(world, change, who="audrey"):
    previews.work(change.pk)
    return world.get(who, f"/changes/{change.pk}/preview")


def findings(world, change, who="audrey", **query):
    items = world.get(who, f"/changes/{change.pk}/preview/runs", **query)["items"]
    return {item["run_id"]: item for item in items}
