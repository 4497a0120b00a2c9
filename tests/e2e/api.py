"""A client of the msgpack API that knows nothing of grid's own."""

from contextlib import contextmanager

import msgpack
import zmq

from processes import PATIENCE_S


@contextmanager
def open_socket(kind):
    with zmq.Context.instance().socket(kind) as socket:
        socket.rcvtimeo = socket.sndtimeo = PATIENCE_S * 1000
        socket.linger = 0
        yield socket


@contextmanager
def connect(node, kind=zmq.REQ):
    with open_socket(kind) as socket:
        socket.connect(f"ipc://{node.folder}/api.sock")
        yield Client(socket)


class Client:
    def __init__(self, socket):
        self.socket = socket

    def send(self, op, **fields):
        self.socket.send(msgpack.packb({"op": op, **fields}))

    def receive(self):
        return msgpack.unpackb(self.socket.recv())

    def ask(self, op, **fields):
        self.send(op, **fields)
        reply = self.receive()
        assert reply["ok"] is True, reply
        return reply

    def receive_error(self):
        reply = self.receive()
        assert reply["ok"] is False, reply
        assert all(reply["error"][part] for part in ("code", "message", "cure")), reply
        return reply["error"]

    def error(self, op, **fields):
        self.send(op, **fields)
        return self.receive_error()
