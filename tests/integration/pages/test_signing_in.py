import re
from datetime import timedelta

from axes.models import AccessAttempt
from django.contrib.auth import get_user_model
from django.db.models import F

from tests.integration.pages.visitor import visit
from tests.support.shop import PASSWORD


def sign_in(world, name, password=PASSWORD, address="/login/"):
    return visit(world, None, address).press("Sign in", username=name, password=password)


def test_each_role_lands_where_its_work_is(world):
    for name, path in {"olivia": "/", "fiona": "/approvals/", "cody": "/runs/"}.items():
        world.person(name)
        assert sign_in(world, name).path == path


def test_signing_in_leads_back_to_the_page_that_was_asked_for_and_only_on_this_site(world):
    world.person("olivia")
    assert sign_in(world, "olivia", address="/changes/").path == "/changes/"
    page = sign_in(world, "olivia", address="/login/?next=//example.com/")
    assert page.response.redirect_chain == [("/", 302)]
    assert page.press("Sign out").go("/runs/").path == "/login/"


def test_five_wrong_passwords_lock_that_name_for_a_quarter_of_an_hour(world):
    world.person("olivia"), world.person("adam")
    refusals = [sign_in(world, "olivia", "wrong") for _ in range(5)]
    assert [page.status for page in refusals] == [200, 200, 200, 200, 429]
    assert refusals[0].text == sign_in(world, "nobody").text

    locked = sign_in(world, "olivia")
    assert locked.status == 429 and "Wait 15 minutes" in locked
    assert sign_in(world, "adam").path == "/"

    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert sign_in(world, "olivia").path == "/"


def test_a_deactivated_account_is_signed_out(world):
    page = visit(world, "olivia", "/")
    get_user_model().objects.update(is_active=False)
    assert page.go("/").path == "/login/"


def test_times_are_in_the_chosen_zone_or_else_the_browsers(world):
    world.release()
    page = visit(world, "audrey", "/preferences/")

    def offset():
        return re.search(r'<time datetime="[^"]*([+-]\d\d:\d\d)"', page.go("/changes/").html)[1]

    assert offset() == "+00:00"
    page.client.cookies["bizbuddy_browser_zone"] = "Asia%2FKolkata"
    assert offset() == "+05:30"
    page.press("Save", language="en", zone="Asia/Shanghai")
    assert page.press("Save", language="en", zone="Mars/Olympus").status == 422
    assert offset() == "+08:00"
