"""Embeddings. The table needs no extension; where there is pgvector, it gains indexes."""

import logging
from array import array
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from django.db import DatabaseError, connections, models, transaction
from django.db.models.signals import post_migrate
from django.dispatch import receiver

# An index holds one length only. Zeros change no similarity, so a vector is padded to the next of
# these, and no index ever has to be made while runs are going. pgvector indexes nothing longer.
WIDTHS = (384, 768, 1024, 1536, 3072, 3996)
# Bytes of the shelf lead each indexed vector. They keep a shelf's vectors together and far from
# the others, or a search would wade through every other subject's memories first.
SHELF_BYTES = 4

_Base = models.Field[Any, Any] if TYPE_CHECKING else models.Field


class FloatsField(_Base):  # type: ignore[misc,valid-type]
    """32-bit floats: on PostgreSQL an array, which pgvector can index as it stands."""

    def db_type(self, connection: Any) -> str:
        return "real[]" if connection.vendor == "postgresql" else "blob"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return value if connection.vendor == "postgresql" else array("f", value).tobytes()


class Vector(models.Model):
    shelf = models.UUIDField(db_index=True)  # a digest of its collection, space and size
    size = models.IntegerField()
    embedding = FloatsField()  # of length one, so that a dot product is the cosine


def indexed_as(width: int) -> tuple[str, str]:
    """The expression and the condition of one index. A query must repeat both to use it."""
    place = ", ".join(f"get_byte(uuid_send(shelf), {n})" for n in range(SHELF_BYTES))
    numbers = f"ARRAY[{place}]::real[] || embedding || array_fill(0::real, ARRAY[{width}])"
    padded = f"({numbers})[1:{SHELF_BYTES + width}]::halfvec({SHELF_BYTES + width})"
    below = {wide: narrow for narrow, wide in pairwise((0, *WIDTHS))}[width]
    return padded, f"size > {below}" + ("" if width == WIDTHS[-1] else f" AND size <= {width}")


@receiver(post_migrate)
def index_with_pgvector(app_config: Any, using: str, **_: Any) -> None:
    """After every `migrate` rather than in a migration, so that pgvector can be added later."""
    connection = connections[using]
    if app_config.label != "harness" or connection.vendor != "postgresql":
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'")
        if not cursor.fetchone() or "harness_vector" not in connection.introspection.table_names():
            return
        try:
            with transaction.atomic(using):
                cursor.execute("CREATE EXTENSION IF NOT EXISTS vector")
                for width in WIDTHS:
                    padded, condition = indexed_as(width)
                    cursor.execute(
                        f"CREATE INDEX IF NOT EXISTS harness_vector_{width} ON harness_vector "
                        f"USING hnsw (({padded}) halfvec_l2_ops) WHERE {condition}"
                    )
        except DatabaseError as error:
            logging.getLogger(__name__).warning("Memories are searched without pgvector: %s", error)
