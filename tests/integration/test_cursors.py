import pytest


@pytest.mark.parametrize("path", ["/people", "/tokens", "/changes", "/runs"])
def test_a_cursor_that_no_column_could_hold_is_refused(world, path):
    response = world.call("adam", "GET", path, cursor=2**63)
    assert (response.status_code, response.data["field"]) == (422, "cursor")


@pytest.mark.parametrize("row", [2**63, -(2**63) - 1])
def test_an_id_that_no_column_could_hold_is_not_found(world, row):
    for method, path, body in [
        ("DELETE", f"/audit/holds/{row}", None),
        ("DELETE", f"/masking/rules/{row}", None),
        ("DELETE", f"/memories/{row}", None),
        ("GET", f"/snapshots/{row}", None),
        ("GET", f"/changes/{row}", None),
        ("GET", f"/changes/{row}/preview", None),
        ("POST", f"/alert-settings/{row}/release", {}),
        ("POST", f"/quota-requests/{row}/decision", {"decision": "reject"}),
    ]:
        assert world.call("adam", method, path, body).status_code == 404, path
