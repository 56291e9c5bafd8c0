"""Accounts in a host project whose users have no `username`, `email` or `is_active` column."""

import pytest

from tests.acceptance.test_embedded_scripts import HOST, script, write

USE = """
    import django
    from django.core.management import call_command
    django.setup()
    call_command("makemigrations", "store", verbosity=0)
    call_command("migrate", verbosity=0)

    from harness.access import accounts, people, principals, visits

    accounts.add("adam", ["admin"], by="tests", password="correct horse battery")
    admin = principals.named("adam")
    people.add(admin, "april", ["caller"], email="a@example.com")
    people.change(admin, "april", roles=["approver"], email="b@example.com")
    visits.signed_in("april", "password", "127.0.0.1")
    april = principals.with_token(people.issue_token(admin, "april", "shop", 1)[1])
    print(*april.roles, repr(april.email), *(x.name for x in people.visible_to(admin, "PRI")))
    """


@pytest.mark.parametrize(("field", "email"), [("contact", "b@example.com"), ("email", "")])
def test_accounts_are_managed_whatever_the_users_fields(installation, field, email):
    models = HOST["store/models.py"].replace('"handle", "contact"', f'"handle", "{field}"')
    models = models.replace("EmailField()", "EmailField(blank=True)")
    write(installation.folder, HOST | {"store/models.py": models})
    said = script(installation, USE, DJANGO_SETTINGS_MODULE="settings")
    assert said == f"approver {email!r} april\n"
