import pytest


@pytest.mark.parametrize("path", ["/people", "/tokens", "/changes", "/runs"])
def test_a_cursor_that_no_column_could_hold_is_refused(world, path):
    response = world.call("adam", "GET", path, cursor=2**63)
    assert (response.status_code, response.data["field"]) == (422, "cursor")
