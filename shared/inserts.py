"""Inserts many rows several times as fast as `executemany`, which prepares each and gives up the GIL for each."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sql

ROWS_AT_ONCE = 500


def insert_rows(
    connection: sql.Connection, table: sql.Table, rows: Sequence[Sequence[Any]], conflict: str = ""
) -> None:
    """Each row has a value for every column, as the driver takes it. `conflict` is an `ON CONFLICT` clause."""
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    marks = f"({','.join([mark] * len(table.columns))})"
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        statement = f"INSERT INTO {table.name} VALUES {','.join([marks] * len(some))} {conflict}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))
