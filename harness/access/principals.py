"""Principals, the five roles, and what each role may do."""

import hashlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

from django.contrib.auth import get_user_model

from harness.cache import Fresh
from harness.errors import Denied
from harness.models import Account, connections

ROLES = ("caller", "approver", "operator", "auditor", "admin")


class May(Enum):
    """Each value names the act, and the roles that allow it."""

    INVOKE = "invoke agents", ("caller",)
    READ = "read this", ("operator", "auditor", "admin")
    OPERATE = "operate agents and runs", ("operator", "admin")
    AUDIT = "reveal and export", ("auditor", "admin")
    ADMINISTER = "manage people and limits", ("admin",)


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    roles: frozenset[str]
    tenant: str = ""
    email: str = ""

    def may(self, act: May) -> bool:
        return not self.roles.isdisjoint(act.value[1])

    def require(self, act: May) -> None:
        if not self.may(act):
            words, roles = act.value
            raise Denied(f"To {words}, an account needs the role {' or '.join(roles)}.")

    def require_for_everyone(self, act: May) -> None:
        """For acts that bear on all tenants, such as a release."""
        self.require(act)
        if self.tenant:
            raise Denied("This bears on every tenant, and your account belongs to one.")

    @property
    def groups(self) -> frozenset[str]:
        """The roles that an approval can be addressed to."""
        return self.roles - {"caller", "auditor"}


def _find(**lookup: Any) -> Principal | None:
    with connections.borrowed():
        account = Account.objects.select_related("user").filter(**lookup).first()
    if account is None or not account.user.is_active:
        return None
    user = account.user
    return Principal(user.get_username(), frozenset(account.roles), account.tenant, user.email)


def token_digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


named: Fresh[str, Principal | None] = Fresh(
    lambda name: _find(**{f"user__{get_user_model().USERNAME_FIELD}": name})
)
with_token: Fresh[str, Principal | None] = Fresh(
    lambda token: _find(tokens__digest=token_digest(token))
)
