"""A condition on many values that is one SQL statement, however many they are."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from shared.database import Database


def among(database: Database, column: sql.ColumnElement[Any], texts: Sequence[str] = ()) -> sql.ColumnElement[bool]:
    """With `IN`, each length is a statement of its own, which is slow to compile and which every connection keeps.

    A query that is built once takes its list as the parameter `among`.
    """
    if database.shared:
        return column == sql.any_(sql.bindparam("among", list(texts), sql.ARRAY(sql.Text)))
    listed = sql.func.json_each(sql.bindparam("among", list(texts), sql.JSON)).table_valued("value")
    return column.in_(sql.select(listed.c.value))
