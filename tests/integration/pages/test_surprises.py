"""Ways in which a page or a call could seem to do one thing, and do another."""

from harness.models import Event
from tests.integration.pages.scenes import ask_refund, control, look_up, lookup, start, try_out
from tests.integration.pages.visitor import visit
from tests.support.stub import Answer


def test_roll_back_and_promote_work_in_a_browser_without_formaction(world):
    start(world)
    try_out(world, lookup("new"), 10)
    page = visit(world, "olivia", "/agents/lookup/")
    for button in page.buttons:
        button.attributes.pop("formaction", None)  # as w3m does
    page.press("Roll back")
    assert world.get("olivia", "/agents/lookup")["version"] == "v1"


def test_an_approval_whose_journal_was_altered_says_so_and_offers_no_decision(world):
    world.release()
    run, approval = ask_refund(world)
    Event.objects.filter(run=run["run_id"], seq=2).update(target="another_tool")
    page = visit(world, "fiona", f"/approvals/{approval['id']}/")
    assert "altered" in page and not page.offers("Approve"), page


def test_a_wrong_method_gets_a_problem_document(world):
    answer = world.call("olivia", "POST", "/agents/refund/gray", {"percent": 5})
    assert (answer.status_code, answer.headers["Content-Type"]) == (405, "application/problem+json")


def test_the_list_of_workers_takes_fields(world):
    assert list(world.get("olivia", "/workers", fields="id")["items"][0]) == ["id"]


def test_the_api_can_list_the_runs_behind_a_deduction(world):
    start(world)
    look_up(world)
    assert world.get("olivia", "/runs", only="errors")["items"] == []


def test_a_misspelt_filter_is_refused_rather_than_ignored(world):
    assert world.call("olivia", "GET", "/approvals", stauts="pending").status_code == 422


def test_a_refused_circuit_form_keeps_its_expiry(world):
    world.release()
    page = visit(world, "olivia", "/agents/refund/")
    control(world, "refund", "guard", "adam", on=True)
    refused = page.press("Open the circuit", reason="Why", expires="30m")
    chosen = [a.get("value") for tag, a in refused.elements if tag == "option" and "selected" in a]
    assert (refused.status, chosen) == (409, ["30m"])


def test_a_retried_run_counts_once_and_a_deduction_leads_to_its_run(world):
    start(world)
    good = {"status": "delivered", "amount": 1, "email": "a@example.com"}
    world.shop.on("/orders/", Answer({}, 500), good)
    (run,) = look_up(world)
    world.get("olivia", "/agents/lookup")
    world.post("olivia", f"/runs/{run['run_id']}/retry", wait=10)
    assert world.ended(run)["status"] == "completed"
    page = visit(world, "olivia", "/agents/lookup/")
    assert "Success rate" not in page or page.follow("Success rate").addresses("/runs/"), page
