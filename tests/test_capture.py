# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""softib capture, as Wireshark reads it."""

import signal
import struct
import zlib

import pytest

from harness import wait_until
from harness.capture import decode, end_capture, start_capture
from harness.pairs import TWO_HOSTS

OPCODE, CLASS, ATTRIBUTE = "infiniband.bth.opcode", "infiniband.mad.mgmtclass", \
    "infiniband.mad.attributeid"
SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, READ, ACK, UD_SEND = 4, 6, 7, 8, 12, 17, 100
READ_FIRST, READ_MIDDLE, READ_LAST = 13, 14, 15


def capture(fabric):
    return start_capture(fabric.spawn_softib("capture", "out.pcap"))


def numbers(packets, *fields):
    return {tuple(int(packet[field], 0) for field in fields)
            for packet in packets if packet[fields[-1]]}


def records(path):
    data, at = path.read_bytes(), 24
    while at < len(data):
        size, = struct.unpack_from("=I", data, at + 8)
        yield data[at + 32:at + 16 + size]  # past the ERF header too
        at += 16 + size
    assert at == len(data)


def test_tshark_decodes_rping_ibping_and_an_sa_query(cold_fabric):
    fabric = cold_fabric
    fabric.up(wire="packet")
    recorder = capture(fabric)
    options = ("-V", "-C", 3, "-S", 10000)
    server = fabric.spawn("rping", "-s", *options, host="node1")
    wait_until(lambda: fabric.status()["listeners"], "a listening id")
    fabric.run("rping", "-c", "-a", "node1", *options, host="node2")
    server.wait()
    fabric.run("ibping", "-c", 2, "-f", "-L", 3)
    fabric.run("saquery", "-N")
    fabric.run("smpquery", "-D", "nodeinfo", "0,1")
    end_capture(recorder)

    packets = decode(fabric.scratch / "out.pcap", OPCODE, CLASS, ATTRIBUTE)
    assert {opcode for opcode, in numbers(packets, OPCODE)} == {
        SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, READ, READ_FIRST, READ_MIDDLE, READ_LAST,
        ACK, UD_SEND}
    assert sum(packet[OPCODE] == str(READ) for packet in packets) == 3
    cm = {(0x07, attribute) for attribute in (0x10, 0x13, 0x14, 0x15)}  # REQ, REP, RTU and DREQ
    sa, smp = {(0x03, 0x35), (0x03, 0x11)}, {(0x81, 0x11)}
    assert cm | sa | smp <= numbers(packets, CLASS, ATTRIBUTE)
    assert sum(packet[CLASS] == "0x32" for packet in packets) == 4

    for record in records(fabric.scratch / "out.pcap"):
        masked = bytearray(record[:-6])
        masked[0] |= 0xf0
        masked[8 + 4] = 0xff
        assert struct.pack("<I", zlib.crc32(masked)) == record[-6:-2]


@pytest.mark.plain_build
def test_tshark_reads_the_connection_managers_fields_as_they_were_meant(cold_fabric):
    fabric = cold_fabric
    fabric.up(wire="packet")
    recorder = capture(fabric)
    server = fabric.spawn("rping", "-s", "-p", 7175, "-C", 1, host="node1")
    wait_until(lambda: fabric.status()["listeners"], "a listening id")
    fabric.run("rping", "-c", "-a", "node1", "-p", 7175, "-C", 1, host="node2")
    server.wait()
    end_capture(recorder)

    req = [f"infiniband.cm.req.{name}" for name in (
        "serviceid.dport", "prim_locallid", "prim_remotelid", "localqpn", "startpsn")]
    rep = [f"infiniband.cm.rep.{name}" for name in ("localqpn", "startpsn")]
    data = ["infiniband.bth.destqp", "infiniband.bth.psn", OPCODE]
    packets = decode(fabric.scratch / "out.pcap", *req, *rep, *data)
    (port, source, destination, *client), = numbers(packets, *req)
    server, = numbers(packets, *rep)
    assert (port, source, destination) == (7175, 2, 1)
    assert {(*server, SEND_ONLY), (*client, READ)} <= numbers(packets, *data)


@pytest.mark.plain_build
def test_tshark_decodes_the_other_services_and_operations(cold_fabric):
    cold_fabric.up(wire="packet")
    recorder = capture(cold_fabric)
    for command in (("ibv_uc_pingpong", "-n", 2), ("ibv_ud_pingpong", "-n", 2, "-g", 0),
                    ("ib_atomic_bw", "-F", "-n", 5),
                    ("ib_atomic_bw", "-F", "-n", 5, "-A", "CMP_AND_SWAP")):
        TWO_HOSTS.run(cold_fabric, *command)
    end_capture(recorder)
    packets = decode(cold_fabric.scratch / "out.pcap", OPCODE, "infiniband.grh.sgid")
    assert {opcode for opcode, in numbers(packets, OPCODE)} == {32, 33, 34, UD_SEND, 18, 19, 20}
    assert all(packet["infiniband.grh.sgid"].startswith("fe80::")
               for packet in packets if packet[OPCODE] == str(UD_SEND))


def test_the_direct_wire_gives_its_mads_and_says_so(fabric):
    recorder = capture(fabric)
    assert "--wire packet" in recorder.stderr
    fabric.run("perfquery", 2)
    fabric.down()
    recorder.wait()
    assert (0x04, 0x12) in numbers(decode(fabric.scratch / "out.pcap", CLASS, ATTRIBUTE), CLASS,
                                   ATTRIBUTE)


def test_a_stopped_reader_holds_up_no_traffic_and_loses_nothing(cold_fabric):
    cold_fabric.up(wire="packet")
    recorder = capture(cold_fabric)
    recorder.send_signal(signal.SIGSTOP)
    TWO_HOSTS.run(cold_fabric, "ib_write_bw", "-F", "-n", 100)
    recorder.send_signal(signal.SIGCONT)
    end_capture(recorder)
    assert sum(map(len, records(cold_fabric.scratch / "out.pcap"))) > 100 * 65536


@pytest.mark.parametrize("path, cause", [("/nonexistent/x", "No such"), ("/dev/full", "No space")])
def test_a_file_that_cannot_be_written_is_named(fabric, path, cause):
    result = fabric.softib("capture", path, check=False)
    assert result.returncode == 1 and f"cannot write {path}: {cause}" in result.stderr
