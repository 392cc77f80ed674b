"""The SQL database that holds a service's journals and bookkeeping: SQLite, or PostgreSQL by URL."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from shared.errors import DeltasyncError, Outage

T = TypeVar("T")

# Each module declares its own tables here, and has `Database.create` make them.
tables = sql.MetaData()
# SQLite numbers rows by itself only for exactly this type.
Number = sql.BigInteger().with_variant(sql.Integer(), "sqlite")

WRITE_LOCK = 0x64656C7461


class Database:
    """One writer at a time, across threads and processes, so that numbers are given in commit order.

    `write` blocks nest: whatever a thread does inside the outermost one, reads included, is one transaction.
    """

    def __init__(self, location: Path | str) -> None:
        self.shared = isinstance(location, str)
        self.engine = _postgresql(location) if isinstance(location, str) else _sqlite(location)
        self._writer = threading.Lock()
        self._local = threading.local()

    def create(self, *wanted: sql.Table) -> None:
        with self.read() as connection:
            present = sql.inspect(connection).get_table_names()
        if any(table.name not in present for table in wanted):
            with self.write() as connection:
                tables.create_all(connection, wanted)

    @property
    def writing(self) -> bool:
        return getattr(self._local, "connection", None) is not None

    @contextmanager
    def read(self) -> Iterator[sql.Connection]:
        if self.writing:
            yield self._local.connection
            return
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sql.exc.OperationalError, sql.exc.InterfaceError, sql.exc.TimeoutError) as error:
            raise Outage(f"the journal's database failed: {getattr(error, 'orig', error)}") from error

    @contextmanager
    def write(self) -> Iterator[sql.Connection]:
        if self.writing:
            yield self._local.connection
            return
        callbacks: list[Callable[[], None]] = []
        with self._writer, self.read() as connection:
            connection.exec_driver_sql(
                f"SELECT pg_advisory_xact_lock({WRITE_LOCK})" if self.shared else "BEGIN IMMEDIATE"
            )
            self._local.connection, self._local.callbacks = connection, callbacks
            try:
                yield connection
                connection.commit()
            finally:
                self._local.connection = None
        for callback in callbacks:
            callback()

    def after_commit(self, callback: Callable[[], None]) -> None:
        self._local.callbacks.append(callback)

    def rows(self, query: sql.Executable, **parameters: Any) -> Sequence[Any]:
        with self.read() as connection:
            return connection.execute(query, parameters).all()

    def execute(self, statement: sql.Executable) -> int:
        """Run one writing statement, and return the number of rows that it touched."""
        with self.write() as connection:
            return connection.execute(statement).rowcount

    def upsert(self, table: sql.Table, rows: Sequence[dict[str, Any]], key: Sequence[str] = ()) -> None:
        """Insert rows, or overwrite the given columns of those with the same key, by default the primary one."""
        if not rows:
            return
        key = key or table.primary_key.columns.keys()
        insert = postgresql.insert(table) if self.shared else sqlite.insert(table)
        changed = {name: insert.excluded[name] for name in rows[0] if name not in key}
        statement = (
            insert.on_conflict_do_update(index_elements=key, set_=changed)
            if changed
            else insert.on_conflict_do_nothing(index_elements=key)
        )
        with self.write() as connection:
            connection.execute(statement, rows)

    def close(self) -> None:
        self.engine.dispose()


def in_slices(values: Sequence[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """For `IN` lists, whose length databases limit."""
    return (values[start : start + size] for start in range(0, len(values), size))


def _sqlite(path: Path) -> sql.Engine:
    url = sql.URL.create("sqlite", database=str(path))
    options = {"isolation_level": None, "timeout": 60}
    engine = sql.create_engine(url, connect_args=options, pool_size=16, max_overflow=-1, pool_use_lifo=True)

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=8000000")

    return engine


def _postgresql(location: str) -> sql.Engine:
    if not location.startswith(("postgresql://", "postgres://")):
        raise DeltasyncError("--database takes a URL that starts with postgresql://")
    try:
        return sql.create_engine(sql.make_url(location).set(drivername="postgresql+psycopg"), pool_pre_ping=True)
    except ImportError:
        raise DeltasyncError("--database needs the PostgreSQL driver: install deltasync's extra `postgresql`") from None
