"""A query by a list of ids that is compiled once. Building it anew costs more than running it."""

from collections.abc import Collection
from typing import Any

from django.db import connections
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from harness import values

_IDS = object()
_IN_POSTGRESQL = "= ANY(%s::uuid[])"  # a subquery would be planned as a join, and may scan
_IN_SQLITE = "IN (SELECT replace(value, '-', '') FROM json_each(%s))"


class ById:
    def __init__(self, rows: "QuerySet[Any, tuple[Any, ...]]", column: str) -> None:
        self._rows, self._column = rows, column
        self._compiled: Any = None

    def __call__(self, ids: Collection[str]) -> list[Any]:
        database = connections["default"]
        is_postgresql = database.vendor == "postgresql"
        if self._compiled is None:
            among = _IN_POSTGRESQL if is_postgresql else _IN_SQLITE
            test = RawSQL(f"{self._column} {among}", [_IDS], BooleanField())  # noqa: S611
            compiler = self._rows.filter(test).query.get_compiler("default")
            statement, parameters = compiler.as_sql()
            converters = compiler.get_converters([column[0] for column in compiler.select])
            self._compiled = compiler, statement, parameters, converters
        compiler, statement, parameters, converters = self._compiled
        listed = "{" + ",".join(ids) + "}" if is_postgresql else values.encode(list(ids)).decode()
        with database.cursor() as cursor:
            cursor.execute(statement, [listed if x is _IDS else x for x in parameters])
            return list(compiler.apply_converters(cursor.fetchall(), converters))
