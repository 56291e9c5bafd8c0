"""An agent built only in the composer, with JavaScript off, is released and runs."""

from decimal import Decimal

from playwright.sync_api import expect

from tests.support import shop
from tests.support.waiting import eventually


def press(tab, name, role="button"):
    with tab.expect_navigation():
        tab.get_by_role(role, name=name, exact=True).first.click()


def sign_in(chromium, site, who):
    tab = chromium.new_context(base_url=site.url, java_script_enabled=False).new_page()
    tab.goto("/login/")
    tab.get_by_label("Name").fill(who)
    tab.get_by_label("Password").fill(shop.PASSWORD)
    press(tab, "Sign in")
    return tab


def add_step(tab, name, kind):
    press(tab, "Steps", "link")
    tab.get_by_label("Its id").fill(name)
    tab.get_by_label("Type").select_option(kind)
    press(tab, "Add the step")


def fill_row(tab, field, row, name, value):
    tab.get_by_label(f"{field}: name {row}").fill(name)
    tab.get_by_label(f"{field}: value {row}").fill(value)


def test_an_agent_built_with_forms_alone_is_released_and_runs(chromium, installation):
    site = installation.set_up(people=["olivia", "adam"])
    remote = site.folder / "remote.git"
    shop.git(site.config, "clone", "--bare", ".", remote)
    # Polls are an hour apart, so the change appears only if the commit asks for one.
    site.env |= {"BIZBUDDY_CONFIG_URL": f"file://{remote}", "BIZBUDDY_CONFIG_POLL": "3600"}
    site.serve()

    tab = sign_in(chromium, site, "olivia")
    tab.goto("/composer/")
    tab.get_by_label("The agent's name").fill("goodwill")
    press(tab, "Start a new agent")
    tab.get_by_label("description").fill("补偿: pays a little back")
    fill_row(tab, "input_schema", 1, "order_id", "string")
    press(tab, "Save")

    add_step(tab, "judge", "llm_call")
    tab.get_by_label("model (required)").select_option("main")
    tab.get_by_label("user_prompt").fill(
        "订单 007:\n  {{steps.look.output.status}}\n# NO later than 17:30"
    )
    fill_row(tab, "output_schema", 1, "approve", "boolean")
    press(tab, "Save and go to the steps")
    expect(tab.locator("#step-judge")).to_contain_text("look")  # there is no such step yet

    add_step(tab, "look", "tool_call")
    press(tab, "Attach get_order")
    tab.get_by_label("input.order_id").fill("{{input.order_id}}")
    tab.get_by_label("id (required)", exact=True).fill("order")
    press(tab, "Save and go to the steps")
    press(tab, "Move order up")

    add_step(tab, "pay", "tool_call")
    tab.get_by_label("Name, category or description").fill("money back")
    press(tab, "Search")
    press(tab, "Attach issue_refund")
    tab.get_by_label("input.order_id").fill("007")
    tab.get_by_label("input.amount").fill("19.90")
    tab.get_by_label("when", exact=True).fill("{{steps.judge.output.approve}}")
    with tab.expect_navigation():
        tab.keyboard.press("Enter")

    press(tab, "Settings", "link")
    fill_row(tab, "output", 1, "refund", "{{steps.pay.output.refund_id ?? null}}")
    press(tab, "Save")
    expect(tab.locator(".graph .name")).to_have_text(["order", "judge", "pay"])
    press(tab, "Review and commit", "link")
    tab.get_by_label("Straight to the tracked branch").check()
    press(tab, "Commit")
    expect(tab.get_by_text("Committed as")).to_be_visible()

    (change,) = eventually(lambda: site.get("audrey", "/changes", status="pending")["items"])
    tab.goto(f"/changes/{change['id']}/")
    expect(tab.get_by_text("someone else must release it")).to_be_visible()
    other = sign_in(chromium, site, "adam")
    other.goto(f"/changes/{change['id']}/")
    with other.expect_navigation():
        other.get_by_role("button", name="release").click()

    run = site.invoke("goodwill", {"order_id": "A1"})
    assert (run["status"], run["output"]) == ("completed", {"refund": "re_1"})
    (asked,), (paid,) = site.shop.calls("/v1/chat/completions"), site.shop.calls("/refunds")
    assert asked.json["messages"][-1]["content"] == "订单 007:\n  delivered\n# NO later than 17:30"
    assert paid.json == {"order_id": "007", "amount": Decimal("19.90")}
    assert b"19.90" in paid.body
