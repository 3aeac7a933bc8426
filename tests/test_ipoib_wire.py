# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""`softib ipoib` against a peer whose every byte the test writes, well or badly."""

import struct
import subprocess
from ipaddress import ip_address

import pytest

from harness.ipoib import Stations

IPV4, ARP, IPV6 = (struct.pack("!HH", kind, 0) for kind in (0x0800, 0x0806, 0x86dd))
OUR_IPV4, OUR_IPV6 = ip_address("10.9.0.3").packed, ip_address("fd09::3").packed
THEIR_IPV4, THEIR_IPV6 = ip_address("10.9.0.2").packed, ip_address("fd09::2").packed
REQ, REJ, REP, RTU, DREQ, DREP = 0x10, 0x12, 0x13, 0x14, 0x15, 0x16
INVALID_SERVICE, INVALID_TRANSPORT, INVALID_MTU, CONSUMER = 8, 9, 26, 28
RFC_SERVICE, LINUX_SERVICE = 0x01 << 56, 0x10 << 56


def checksum(data):
    return struct.pack("!H", -int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff)


def patched(data, at, part):
    return data[:at] + part + data[at + len(part):]


def echo_request(size=8):
    message = patched(b"\x08" + bytes(size - 1), 2, checksum(b"\x08"))
    header = struct.pack("!BBHIBBH4s4s", 0x45, 0, 20 + size, 0, 64, 1, 0, OUR_IPV4, THEIR_IPV4)
    return IPV4 + patched(header, 10, checksum(header)) + message


def solicitation(option, hops=255):
    message = b"\x87" + bytes(7) + THEIR_IPV6 + option
    pseudo = OUR_IPV6 + THEIR_IPV6 + struct.pack("!II", len(message), 58)
    return (IPV6 + struct.pack("!IHBB", 6 << 28, len(message), 58, hops) + OUR_IPV6 + THEIR_IPV6
            + patched(message, 2, checksum(pseudo + message)))


def cm_message(kind, sender, receiver, body=b""):
    return struct.pack("!4B4xQH6xII", 1, 7, 2, 3, sender, kind, sender, receiver) + body


def number(data, at, size):
    return int.from_bytes(data[at:at + size], "big")


class Peer:
    """node3, facing a real interface on node2."""

    def __init__(self, fabric, station):
        self.station = station
        self.ports = [fabric.port(host) for host in ("node3", "node2")]
        self.gids = [struct.pack("!QQ", 0xfe80 << 48, int(port["guid"], 16)) for port in self.ports]
        self.process = fabric.spawn(fabric.installation.program("programs/ipoib_peer"),
                                    self.ports[1]["lid"], station.qpn, host="node3",
                                    stdin=subprocess.PIPE)
        self.process.wait_for_output("\n")
        self.qpn = int(self.process.stdout.split()[1])
        self._taken = {"ud": 0, "cm": 0}

    def address(self, flags=0):
        return struct.pack("!I", flags << 24 | self.qpn) + self.gids[0]

    def arp_request(self, flags=0):
        return (ARP + struct.pack("!HHBBH", 32, 0x0800, 20, 4, 1) + self.address(flags) + OUR_IPV4
                + bytes(20) + THEIR_IPV4)

    def request(self, sender, service, transport=0, mtu=4, receive_size=65524):
        body = struct.pack("!Q16xI7xB4xHBBHH", service, 0x123400, transport << 1, 0xffff, mtu << 4,
                           0, *(port["lid"] for port in self.ports)) + b"".join(self.gids)
        return cm_message(REQ, sender, 0,
                          body.ljust(132, b"\0") + struct.pack("!II", self.qpn, receive_size))

    def send(self, kind, *messages):
        self.process.stdin.write("".join(f"{kind} {m.hex()}\n" for m in messages).encode())
        self.process.stdin.flush()

    def receive(self, kind):
        def unread():
            lines = self.process.stdout.split("\n")[:-1]
            return [line[3:] for line in lines if line.startswith(kind)][self._taken[kind]:]

        message = bytes.fromhex(self.process.wait_for(unread, f"a {kind} message")[0])
        self._taken[kind] += 1
        return message

    def expect(self, kind, receiver):
        """The next CM message that is not a REQ sent again."""
        while number(message := self.receive("cm"), 16, 2) == REQ != kind:
            pass
        assert (number(message, 16, 2), number(message, 28, 4)) == (kind, receiver)
        return message


@pytest.fixture
def peer(fabric):
    stations = Stations(fabric)
    peer = Peer(fabric, stations.add(2).start())
    yield peer
    peer.process.wait()
    stations.close()


def test_malformed_frames_are_dropped(peer):
    arp, echo = peer.arp_request(), echo_request()
    option = b"\x01\x03\0\0" + peer.address()
    good = solicitation(option)
    before = peer.station.packets_received
    peer.send("ud", b"", b"\x08", IPV4, IPV6, ARP, patched(echo, 0, b"\x12\x34"), echo[:-1],
              IPV6 + echo[4:], patched(echo, 4, b"\x44"), patched(echo, 6, b"\0\x10"),
              arp[:-1], patched(arp, 4, b"\0\x01"), patched(arp, 8, b"\x06"),
              patched(arp, 10, b"\0\x09"), patched(arp, 13, b"\xff\xff\xff"),
              patched(arp, 32, b"\xe0"), good[:-1], patched(good, 46, b"\x12\x34"),
              solicitation(option, hops=64), solicitation(b"\x01\0" + bytes(6)),
              solicitation(b"\x01\x01" + bytes(6)), solicitation(b"\x01\x04" + option[2:]))

    peer.send("ud", good, arp, echo)
    theirs = struct.pack("!I", 0x80 << 24 | peer.station.qpn) + peer.gids[1]
    advertisement, reply, echo_reply = (peer.receive("ud") for _ in range(3))
    assert advertisement[44] == 136 and advertisement[52:] == THEIR_IPV6 + b"\x02\x03\0\0" + theirs
    assert reply == arp[:10] + b"\0\x02" + theirs + THEIR_IPV4 + peer.address() + OUR_IPV4
    assert echo_reply[:4] == IPV4 and echo_reply[24] == 0
    assert peer.station.packets_received == before + 1


def test_it_accepts_both_service_ids_and_rejects_bad_requests(peer):
    qpn = peer.station.qpn
    for sender, (request, reason) in enumerate([
            ({"service": RFC_SERVICE | qpn + 1}, INVALID_SERVICE),
            ({"transport": 1}, INVALID_TRANSPORT), ({"mtu": 9}, INVALID_MTU),
            ({"receive_size": 3}, CONSUMER)], 1):
        peer.send("cm", peer.request(sender, **{"service": RFC_SERVICE | qpn, **request}))
        assert number(peer.expect(REJ, sender), 34, 2) == reason

    for sender, service in (10, RFC_SERVICE), (11, LINUX_SERVICE):
        peer.send("cm", *[peer.request(sender, service | qpn)] * 2)
        reply, again = (peer.expect(REP, sender) for _ in range(2))
        assert reply[24:] == again[24:] and reply[60:68] == struct.pack("!II", qpn, 65524)
        peer.send("cm", cm_message(DREQ, sender, number(reply, 24, 4), reply[36:39]))
        peer.expect(DREP, sender)


def test_a_peer_that_refuses_connections_gets_datagrams(peer):
    peer.send("ud", peer.arp_request(flags=0x80), echo_request())
    assert peer.receive("ud")[:4] == ARP
    for service in RFC_SERVICE, LINUX_SERVICE:
        while number(request := peer.expect(REQ, 0), 32, 8) != service | peer.qpn:
            assert number(request, 32, 8) == RFC_SERVICE | peer.qpn
        assert request[164:172] == struct.pack("!II", peer.station.qpn, 65524)
        peer.send("cm", cm_message(REJ, 0, number(request, 24, 4),
                                   struct.pack("!HH", 0, INVALID_SERVICE)))
    assert peer.receive("ud")[:4] == IPV4


def test_a_connection_has_the_mtu_that_the_peer_asks_for(peer):
    peer.send("ud", peer.arp_request(flags=0x80), echo_request())
    request = peer.expect(REQ, 0)
    peer.send("cm", cm_message(REP, 5, number(request, 24, 4),
                               struct.pack("!4xI20xII", 0x123400, peer.qpn, 9004)))
    peer.expect(RTU, 5)
    assert "mtu = 9000" in peer.station.ping("10.9.0.3", "-s", 9000, check=False)


def test_a_neighbour_with_no_path_is_unreachable(peer):
    peer.send("ud", patched(peer.arp_request(), 24, b"\xee" * 8), solicitation(
        b"\x01\x03\0\0" + peer.address()))
    assert peer.receive("ud")[:4] == IPV6
    assert "Host Unreachable" in peer.station.ping("10.9.0.3", check=False)
