"""Adding people, service accounts and their tokens."""

import re
import secrets
from collections.abc import Sequence

from django.contrib.auth import get_user_model, password_validation
from django.core.exceptions import ValidationError
from django.db import transaction

from harness import cache
from harness.access.principals import token_digest
from harness.errors import Conflict, Invalid, NotFound
from harness.journal import actions
from harness.models import Account, Token

_WORD = re.compile(r"\w[\w.:-]{0,63}")


def add(
    name: str,
    roles: Sequence[str],
    *,
    by: str,
    tenant: str = "",
    email: str = "",
    password: str | None = None,
) -> Account:
    """Without a password it is a service account, which can use a token but can't sign in."""
    for field, word in [*(("role", role) for role in roles), ("tenant", tenant or "none")]:
        if not _WORD.fullmatch(word):
            raise Invalid(f"'{word}' can't be a {field}: use letters, digits, _ . : and -", field)
    users = get_user_model()
    if users.objects.filter(username__iexact=name).exists():
        raise Conflict(f"There is already an account named '{name}'.")
    user = users(username=name, email=email)
    user.set_password(password)
    try:
        user.full_clean()
        if password is not None:
            password_validation.validate_password(password, user)
    except ValidationError as error:
        raise Invalid(" ".join(error.messages)) from None
    with transaction.atomic():
        user.save()
        account = Account.objects.create(user=user, tenant=tenant, roles=sorted(set(roles)))
        actions.record("account_added", by, target=name, tenant=tenant, roles=account.roles)
    cache.forget_all()
    return account


def add_token(name: str, *, by: str) -> str:
    account = Account.objects.filter(user__username=name).first()
    if account is None:
        raise NotFound(f"There is no account named '{name}'. Add it with `bizbuddy user add`.")
    token = f"bb_{secrets.token_urlsafe(32)}"
    with transaction.atomic():
        Token.objects.create(digest=token_digest(token), hint=token[:7], account=account)
        actions.record("token_added", by, target=name, tenant=account.tenant, hint=token[:7])
    return token
