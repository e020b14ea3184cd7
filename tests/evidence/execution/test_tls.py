import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from cleverly.evidence.execution.tls import IsolatedSecurity


def open_connection(security, exit_stack):
    """Return the client's and the server's end of a TLS connection on loopback."""
    client_context = security.get_connection_args("client")["ssl_context"]
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as executor:
        server_end = executor.submit(lambda: server_context.wrap_socket(listener.accept()[0], server_side=True))
        client_end = client_context.wrap_socket(socket.create_connection(listener.getsockname()))
        return exit_stack.enter_context(client_end), exit_stack.enter_context(server_end.result())


def test_a_failed_write_does_not_break_another_connection():
    security = IsolatedSecurity.temporary()
    with ExitStack() as exit_stack:
        broken_connection, closed_peer = open_connection(security, exit_stack)
        healthy_connection, healthy_peer = open_connection(security, exit_stack)
        healthy_peer.send(b"x")
        assert healthy_connection.recv(1) == b"x"  # consumes the session tickets, whose processing clears the queue
        healthy_connection.setblocking(False)
        closed_peer.close()
        with pytest.raises(OSError):
            for _ in range(10_000):
                broken_connection.send(b"x")
        with pytest.raises(ssl.SSLWantReadError):
            healthy_connection.recv(1)
