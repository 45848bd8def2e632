"""PostgreSQL engines whose connections time out if the server hangs."""

from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event

# With the kernel's defaults, a connection to an unreachable host blocks for about 15 minutes.
_NETWORK_TIMEOUTS = {"connect_timeout": "3", "keepalives_idle": "5", "tcp_user_timeout": "10000"}
_PING_TIMEOUT_SECONDS = 2


def create_postgres_engine(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query=_NETWORK_TIMEOUTS | dict(url.query))
    # PgBouncer in transaction mode does not keep a client's prepared statements on one server connection.
    arguments = {"prepare_threshold": None}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, pool_pre_ping=True, pool_timeout=10)
    event.listen(engine, "do_connect", lambda _, __, args, kwargs: _TimeoutConnection.connect(*args, **kwargs))
    event.listen(engine, "checkin", _reset_timeout)
    return engine


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout, because TCP does not time out if only the server process hangs."""

    timeout: float | None = _PING_TIMEOUT_SECONDS

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.setdefault("timeout", self.timeout)
        try:
            return super().wait(gen, *args, **kwargs)
        except psycopg.OperationalError as error:
            if error.sqlstate is None:  # not a server response, so the protocol state is unknown
                self.pgconn.finish()
            raise


def _reset_timeout(connection: _TimeoutConnection | None, _: Any) -> None:
    """Restore the timeout for the pool's ping, which is the next statement on a returned connection."""
    if connection is not None:
        connection.timeout = _PING_TIMEOUT_SECONDS
