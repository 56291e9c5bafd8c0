"""People, service accounts and their tokens."""

from typing import Any

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.core.paginator import Paginator
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from console.pages import searching
from console.pages.base import PAGE_SIZE, Request, action, page, whole_number
from harness.access import accounts, callback_secrets, people, users
from harness.access.principals import ROLES
from harness.audit import listing
from harness.errors import Invalid

DUTIES = {
    "caller": gettext_lazy("invokes agents"),
    "approver": gettext_lazy("decides approvals that name no group"),
    "operator": gettext_lazy("releases and controls agents"),
    "auditor": gettext_lazy("reads everything, changes nothing"),
    "admin": gettext_lazy("operates, audits and manages people"),
}


class PeopleSearch(searching.Search):
    search = searching.word(gettext_lazy("Name or email"), 24)
    tenant = searching.word(gettext_lazy("Tenant"))


def _typed(request: Request, form: str) -> Any:
    """What a refused form held."""
    return request.POST if request.POST.get("form") == form else None


def _roles_given(request: Request) -> list[str]:
    return request.POST.getlist("roles") + request.POST.get("groups", "").replace(",", " ").split()


def _role_fields(roles: list[str]) -> dict[str, Any]:
    return {
        "roles": [(role, DUTIES[role], role in roles) for role in ROLES],
        "groups": ", ".join(role for role in roles if role not in ROLES),
    }


@page
def everyone(request: Request) -> HttpResponse:
    search = PeopleSearch(request.GET)
    if request.principal.tenant:
        del search.fields["tenant"]
    found = people.visible_to(
        request.principal, **(search.cleaned_data if search.is_valid() else {})
    )
    by_name = Paginator(found.order_by(Lower(f"user__{users.name_field()}"), "pk"), PAGE_SIZE)
    context = {
        "search": search,
        "part": by_name.get_page(request.GET.get("page")),
        "typed": _typed(request, "add"),
        **_role_fields(_roles_given(request)),
    }
    return render(request, "people/list.html", context)


@page
def person(request: Request, account: str, issued: str = "") -> HttpResponse:
    found = people.account(request.principal, account)
    tokens = people.tokens(request.principal, account)
    typed = _typed(request, "change")
    context = {
        "account": found,
        "page": listing.page(tokens, request.GET.get("cursor"), PAGE_SIZE),
        "issued": issued,
        "old_secret_until": callback_secrets.old_until(found),
        "email": typed.get("email", "") if typed else users.email_of(found.user),
        "token": (request.problem and _typed(request, "token")) or {"days": accounts.TOKEN_DAYS},
        **_role_fields(_roles_given(request) if typed else found.roles),
    }
    return render(request, "people/person.html", context)


@action(back_to=everyone)
def add(request: Request) -> HttpResponse:
    given = request.POST
    added = people.add(
        request.principal,
        given.get("name", "").strip(),
        _roles_given(request),
        tenant=given.get("tenant", "").strip(),
        email=given.get("email", "").strip(),
        password=given.get("password") or None,
    )
    messages.success(request, _("%s was added.") % added.name)
    return redirect("person", added.name)


@action(back_to=person)
def change(request: Request, account: str) -> HttpResponse:
    roles, email = _roles_given(request), request.POST.get("email")
    people.change(request.principal, account, roles=roles, email=email and email.strip())
    messages.success(request, _("Saved."))
    if account == request.principal.name and "admin" not in roles:
        return redirect("dashboard")
    return redirect("person", account)


@action(back_to=person)
def set_active(request: Request, account: str) -> HttpResponse:
    active = request.POST.get("active") == "yes"
    people.change(request.principal, account, active=active)
    done = _("%s is active again.") if active else _("%s is deactivated.")
    messages.success(request, done % account)
    return redirect("person", account)


@action(back_to=person)
def set_password(request: Request, account: str) -> HttpResponse:
    changed = people.set_password(request.principal, account, request.POST.get("password", ""))
    if account == request.principal.name:
        update_session_auth_hash(request, changed.user)
    messages.success(request, _("The password is set."))
    return redirect("person", account)


@action(back_to=person)
def issue_token(request: Request, account: str) -> HttpResponse:
    """No redirect: the token would have to wait in the session, which is in the database."""
    try:
        days = whole_number(request.POST.get("days", "").strip()) or 0
    except Invalid:
        days = 0  # refused below, in words about days
    _token, secret = people.issue_token(
        request.principal, account, request.POST.get("name", ""), days
    )
    response: HttpResponse = person.render(request, account, secret)  # type: ignore[attr-defined]
    return response


@action(back_to=person)
def revoke_token(request: Request, account: str) -> HttpResponse:
    token = people.revoke_token(request.principal, whole_number(request.POST.get("id")) or 0)
    messages.success(request, _("The token %s… is revoked.") % token.hint)
    return redirect("person", account)


@action(back_to=person)
def replace_callback_secret(request: Request, account: str) -> HttpResponse:
    at_once = request.POST.get("at_once") == "yes"
    people.replace_callback_secret(request.principal, account, at_once=at_once)
    messages.success(request, _("The callback secret is replaced."))
    return redirect("person", account)
