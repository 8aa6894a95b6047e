"""Replies as servers and proxies really frame them."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from stepwatch.client.transport import Refused, Transport, Unreachable
from tests.support.programs import require_program

PLAIN = b"HTTP/1.1 200 OK\r\nDate: x\r\nContent-Length: 8\r\nServer: y\r\n\r\n" + b'{"a": 1}'
CHUNKED = b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n{"a"\r\n4\r\n: 1}\r\n0\r\n\r\n'


@contextmanager
def answering(reply, *, hang_up=False, piece_size=1000, tls=None):
    """Yields the port of a server that gives this reply to every request, and the connections it took."""
    taken = []

    def serve():
        while True:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            taken.append(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError), tls.wrap_socket(client, server_side=True) if tls else client as peer:
                while peer.recv(4096):
                    for start in range(0, len(reply), piece_size):
                        peer.sendall(reply[start : start + piece_size])
                    if hang_up:
                        break

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], taken
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("piece_size", [1000, 3])
@pytest.mark.parametrize(
    ("reply", "hang_up"),
    [
        (PLAIN, False),
        (CHUNKED, False),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + PLAIN, False),
        (PLAIN.replace(b"Server: y", b"Connection: close"), True),
        (b'HTTP/1.0 200 OK\r\n\r\n{"a": 1}', True),
    ],
    ids=["plain", "chunked", "continue", "closing", "no length"],
)
def test_every_framing_is_read_and_the_connection_kept_where_it_can_be(reply, hang_up, piece_size):
    with answering(reply, hang_up=hang_up, piece_size=piece_size) as (port, taken):
        transport = Transport(f"127.0.0.1:{port}")
        assert [transport.request("GET", "runs") for _ in range(3)] == [{"a": 1}] * 3
    assert len(taken) == (3 if hang_up else 1)


@pytest.mark.parametrize(
    "reply", [PLAIN[:-1], CHUNKED[:-5], PLAIN[:-1].replace(b"1.1", b"1.0"), b"", b"SSH-2.0\r\n"]
)
def test_a_reply_that_breaks_off_is_no_reply(reply):
    with answering(reply, hang_up=True) as (port, _), pytest.raises(Unreachable):
        list(Transport(f"127.0.0.1:{port}").download("runs"))


def test_a_proxy_that_refuses_a_large_body_early_is_heard():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with answering(refusal, hang_up=True) as (port, _), pytest.raises(Refused, match="too large"):
        Transport(f"127.0.0.1:{port}").send("POST", "runs", bytes(16 << 20), "application/json")


def test_silence_times_out():
    with answering(b"") as (port, _), pytest.raises(Unreachable, match="timed out"):
        Transport(f"127.0.0.1:{port}", timeout=0.05).request("GET", "runs")


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = [require_program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with answering(PLAIN, tls=tls) as (port, taken):
        transport = Transport(f"https://127.0.0.1:{port}")
        with pytest.raises(Unreachable, match="certificate"):
            transport.request("GET", "runs")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert [transport.request("GET", "runs") for _ in range(2)] == [{"a": 1}] * 2
    assert len(taken) == 2
