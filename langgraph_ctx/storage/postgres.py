"""Opens an app's PostgresStore from its URL, for the commands."""

from collections.abc import Iterator
from contextlib import contextmanager

from langgraph.store.base import BaseStore

from langgraph_ctx.errors import ContextError

SCHEMES = ("postgres://", "postgresql://")
CONNECT_WAIT = 10  # seconds


@contextmanager
def open_postgres(url: str, *, read_only: bool = False) -> Iterator[BaseStore]:
    try:
        import psycopg
        from langgraph.store.postgres import PostgresStore
        from psycopg.rows import dict_row
    except ImportError:
        raise ContextError("Postgres needs an extra: pip install 'langgraph-ctx[postgres]'") from None
    try:
        wait = psycopg.conninfo.conninfo_to_dict(url).get("connect_timeout") or CONNECT_WAIT
    except psycopg.Error:  # its message would quote the password
        raise ContextError(
            "The Postgres URL is malformed. Check the URL against postgresql://USER:PASSWORD@HOST/DATABASE."
        ) from None
    try:
        with psycopg.connect(url, autocommit=True, row_factory=dict_row, connect_timeout=wait) as connection:
            if read_only:
                connection.execute("SET default_transaction_read_only = on")
            yield PostgresStore(connection)
    except psycopg.errors.UndefinedTable:
        raise ContextError(
            "That database has no LangGraph store. Give the URL of the app's PostgresStore, or run store.setup()."
        ) from None
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        raise ContextError(f"Postgres cannot be used ({reason}). Check the URL and the server.") from None
