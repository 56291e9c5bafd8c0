"""For tests that are about one database. CI runs the suite on both."""

import pytest

from tests import environment

on_sqlite = pytest.mark.skipif(environment.ON_SERVERS, reason="this is about the SQLite file")
on_postgresql = pytest.mark.skipif(not environment.ON_SERVERS, reason="needs TEST_BACKEND=servers")
