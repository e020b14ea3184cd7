"""TLS settings for Dask under which one broken connection cannot break the others.

When a system call fails inside OpenSSL, CPython leaves the error on the thread's OpenSSL error queue
(python/cpython#148594). The next non-blocking read on any other connection of that thread then raises the stale
error, such as `BrokenPipeError`. Dask serves all its connections from one thread, so a departing worker could
disconnect the client from the scheduler.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Security


def _clear_error_queue() -> None:
    """`ssl` does not expose `ERR_clear_error`, but calls it when it rejects a cipher list."""
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):  # raising an `SSLError` clears the queue
                _clear_error_queue()
            raise

    return call_method


class _IsolatedSocket(ssl.SSLSocket):
    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


class IsolatedSecurity(Security):
    """Dask's TLS settings, with sockets that clear OpenSSL's error queue after a failed system call."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _use_isolated_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _use_isolated_sockets(super().get_listen_args(role))


def _use_isolated_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.sslsocket_class = _IsolatedSocket
    return arguments
