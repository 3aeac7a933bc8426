# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""iWARP's bytes on a plain TCP socket, made and checked with none of softib's code."""

import socket
import struct
from dataclasses import dataclass

from .process import TIMEOUT

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECTED, ENHANCED = 0x80, 0x40, 0x20, 0x10
# Of the enhancement, as one number.
PEER_TO_PEER, RTR_SEND, RTR_WRITE, RTR_READ = 1 << 31, 1 << 30, 1 << 15, 1 << 14
WRITE, READ, ANSWER, SEND, SEND_INVALIDATE, TERMINATE = 0, 1, 2, 3, 4, 7


def crc32c(data: bytes) -> bytes:
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82f63b78 * (crc & 1)
    return struct.pack("<I", crc ^ 0xffffffff)


def depths(ird: int, ord: int) -> int:
    return ird << 16 | ord


@dataclass
class Greeting:
    flags: int = CRC
    revision: int = 2
    enhancement: int | None = depths(2, 2)
    data: bytes = b""

    def encode(self, key: bytes) -> bytes:
        if self.enhancement is None:
            flags, body = self.flags, self.data
        else:
            flags, body = self.flags | ENHANCED, struct.pack("!I", self.enhancement) + self.data
        return key + struct.pack("!BBH", flags, self.revision, len(body)) + body


def tagged(opcode: int, key: int, address: int, payload: bytes = b"", ddp: int = 0xc1) -> bytes:
    return struct.pack("!BBIQ", ddp, 0x40 | opcode, key, address) + payload


def untagged(opcode: int, payload: bytes = b"", msn: int = 1, offset: int = 0, key: int = 0,
             queue: int | None = None, ddp: int = 0x41, rdmap: int = 0x40) -> bytes:
    queue = {READ: 1, TERMINATE: 2}.get(opcode, 0) if queue is None else queue
    return struct.pack("!BBIIII", ddp, rdmap | opcode, key, queue, msn, offset) + payload


def read_request(key: int, address: int, size: int, **fields: int) -> bytes:
    """The answer is for key 7, from address 0 on."""
    return untagged(READ, struct.pack("!IQIIQ", 7, 0, size, key, address), **fields)


def fpdu(segment: bytes) -> bytes:
    padded = struct.pack("!H", len(segment)) + segment + bytes(-(2 + len(segment)) % 4)
    return padded + crc32c(padded)


class Stream:
    """One end of a connection. It sends CRCs, and checks them if a greeting has asked for them."""

    def __init__(self, connected: socket.socket):
        self.socket = connected
        self.socket.settimeout(TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._has_crc = False

    def _take(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self.socket.recv(size - len(data))
            assert more, f"the stream has ended after {data!r}"
            data += more
        return data

    def greet(self, key: bytes, greeting: Greeting) -> None:
        self._has_crc |= bool(greeting.flags & CRC)
        self.socket.sendall(greeting.encode(key))

    def greeting(self, key: bytes) -> Greeting:
        found, flags, revision, size = struct.unpack("!16sBBH", self._take(20))
        assert found == key, found
        self._has_crc |= bool(flags & CRC)
        body = self._take(size)
        if flags & ENHANCED:
            return Greeting(flags ^ ENHANCED, revision, int.from_bytes(body[:4], "big"), body[4:])
        return Greeting(flags, revision, None, body)

    def send(self, *segments: bytes) -> None:
        self.socket.sendall(b"".join(map(fpdu, segments)))

    def receive(self) -> bytes:
        """The next segment."""
        head = self._take(2)
        size = int.from_bytes(head, "big")
        body, crc = self._take(size + -(2 + size) % 4), self._take(4)
        assert not self._has_crc or crc == crc32c(head + body), f"a wrong CRC for {body!r}"
        return body[:size]

    def has_ended(self) -> bool:
        """Waits for a byte, or for the end."""
        try:
            return not self.socket.recv(1, socket.MSG_PEEK)
        except ConnectionResetError:
            return True
