"""Clients that misbehave, on the node's socket and over TCP, while another is still served."""

import select
import socket
import uuid
from contextlib import contextmanager, suppress

import msgpack
import pytest
import zmq

import api
import laptop
from processes import PATIENCE_S


@pytest.fixture
def node(new_pool):
    node = new_pool(isolated=False).add("one")
    pid = node.pid
    yield node
    assert node.admin.grid("run -- echo served").stdout == "served\n"
    assert node.pid == pid


@pytest.fixture
def away(node):
    return laptop.laptop(node.pool, laptop.token_of(node.admin))


@pytest.fixture(params=["ipc", "tcp"])
def client(request, node, away):
    with api.connect(node, zmq.DEALER) if request.param == "ipc" else laptop.connect(away) as client:
        yield client


@contextmanager
def disconnected(client):
    with client.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://{uuid.uuid4()}") as events:
        try:
            yield
            assert events.poll(PATIENCE_S * 1000), "the connection stays open"
        finally:
            client.socket.disable_monitor()


def test_wrong_requests_get_errors(client):
    assert client.error("jobs", ids=7)["code"] == "malformed"
    assert client.error("propose")["code"] == "invalid"
    assert 'needs the field "id"' in client.error("logs")["message"]
    # The last is how one node addresses another.
    for body in b"", b"\x81\xa1a" * 100_000, msgpack.packb([5, 1, "propose", 1, b""]) + b"m":
        client.socket.send(body)
        assert client.receive_error()["code"] == "malformed"
    assert client.ask("status")["coordinator"] == "one"


def test_an_oversized_message_closes_the_connection(away):
    with laptop.connect(away) as client, disconnected(client):
        client.send("eval", expr="1" * (9 << 20))


@pytest.mark.parametrize("frames", [[b"x"] * 300, [bytes(70_000)]], ids=["many", "large"])
def test_a_long_envelope_closes_the_connection(client, frames):
    request = msgpack.packb({"op": "hello"})
    client.socket.send_multipart([b"number", b"", request])
    assert client.socket.recv_multipart()[0] == b"number"
    with disconnected(client):
        client.socket.send_multipart([*frames, b"", request])


def frame(message):
    body = msgpack.packb(message)
    return bytes([0, len(body)]) + body


@contextmanager
def raw_socket(node):
    """libzmq sends only whole messages and always reads, so this speaks its protocol, ZMTP 3.0."""
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    with socket.socket(socket.AF_UNIX) as raw:
        raw.settimeout(PATIENCE_S)
        raw.connect(f"{node.folder}/api.sock")
        heard = b""
        for said, awaited in (greeting, b"READY"), (bytes([4, len(ready)]) + ready + frame({"op": "hello"}),
                                                    b"version"):
            raw.sendall(said)
            while awaited not in heard:
                heard += raw.recv(4096) or pytest.fail("the handshake failed")
        yield raw


@pytest.mark.parametrize("size", [0, 255])
def test_a_message_that_never_ends_is_cut_off(node, size):
    with raw_socket(node) as raw, pytest.raises(ConnectionError):
        for _ in range(200):
            raw.sendall((bytes([1, size]) + bytes(size)) * 4000)


def test_a_flood_is_refused_and_other_users_are_served(node, away):
    with laptop.connect(away) as client:
        cursor = client.ask("events", from_now=True)["cursor"]
        client.socket.sndhwm = 0
        for _ in range(1001):
            client.send("events", after=cursor, wait=60)
        assert client.receive_error()["code"] == "busy"
        assert client.ask("hello")["ready"]
        assert laptop.laptop(node.pool,
                             laptop.token_of(node.admin, "add ada")).json("status")["user"] == "ada"


def test_a_client_that_reads_nothing_is_disconnected(node):
    cluster = node.admin.submit_script("head -c 1000000 /dev/zero")
    node.admin.finish(cluster)
    with raw_socket(node) as raw:
        raw.sendall(frame({"op": "logs", "id": str(cluster)}) * 200)
        hang_up = select.poll()
        hang_up.register(raw, select.POLLRDHUP)
        assert hang_up.poll(PATIENCE_S * 1000)


def test_hanging_up_on_a_flood_spares_the_next_client(node, away):
    for _ in range(20):
        with laptop.connect(away, zmq.curve_keypair()) as stranger, disconnected(stranger):
            stranger.socket.sndtimeo = 0
            with suppress(zmq.Again):
                for _ in range(900):
                    stranger.send("status")
        with laptop.connect(away) as client:
            assert client.ask("status")["coordinator"] == "one"


def test_keys_that_the_pool_does_not_know(node, away):
    with laptop.connect(away, zmq.curve_keypair()) as stranger:
        assert stranger.error("status")["code"] == "unknown_key"
        with disconnected(stranger), suppress(zmq.Again):
            stranger.socket.sndtimeo = 0
            for _ in range(200):
                stranger.send("status")
    with laptop.connect(away) as client:
        assert client.error("login", key=zmq.curve_keypair()[0])["code"] == "denied"
        with disconnected(client):
            node.admin.grid(f"user revoke {away.json('user list')[0]['id']}")
