# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""softib's RoCE adapter against Linux's rxe in QEMU, as the client and as the server."""

import hashlib
import itertools
import json
import random

import pytest

from harness.guest import ADDRESSES, OUTSIDE

pytestmark = [pytest.mark.plain_build, pytest.mark.xdist_group("guest")]
ports = itertools.count(21000)

# rdma_cm's listeners show in `rdma resource`, and perftest's in /proc/net.
AWAIT_LISTENER = """
until grep -q ":$(printf %04X "$1") .* 0A " /proc/net/tcp /proc/net/tcp6 ||
      eval "$2" | grep -q "[: ]$1\\b"; do sleep 0.05; done"""


class Rxe:
    address = ADDRESSES["rxe"]
    gid = 1  # after the link-local one
    listeners = "rdma resource show cm_id"

    def __init__(self, guest):
        self.spawn = guest.spawn


class Softib:
    address = OUTSIDE["rxe"]
    gid = 0
    listeners = "softib status --json | grep port"

    def __init__(self, guest):
        self._guest = guest

    def spawn(self, *command):
        return self._guest.spawn_outside("softib", "run", *command)

    def counters(self):
        status = json.loads(self.spawn("softib", "status", "--json").wait().stdout)
        return status["hosts"][0]["adapters"][0]["ports"][0]["counters"]


@pytest.fixture(scope="module")
def softib(guest):
    guest.spawn_outside("softib", "up", "--roce", Softib.address).wait()
    yield Softib(guest)
    guest.spawn_outside("softib", "down").wait()


@pytest.fixture(params=["softib-serves", "rxe-serves"])
def ends(request, guest, softib):
    """The server and the client. Packets have crossed both ways afterwards, all of them good."""
    before = softib.counters()
    yield (softib, Rxe(guest)) if request.param == "softib-serves" else (Rxe(guest), softib)
    after = softib.counters()
    assert all(after[name] > before[name] for name in ("xmit_packets", "rcv_packets"))
    assert after["rcv_errors"] == before["rcv_errors"]


def serve(server, port, *command):
    process = server.spawn(*command)
    server.spawn("sh", "-c", AWAIT_LISTENER, "sh", port, server.listeners).wait()
    return process


def exchange(ends, program, gid_option, *options):
    (server, client), port = ends, next(ports)
    command = (program, "-p", port, *options, "-d")
    names = {Rxe: "rxe0", Softib: "sib0"}
    process = serve(server, port, *command, names[type(server)], gid_option, server.gid)
    output = client.spawn(*command, names[type(client)], gid_option, client.gid,
                          server.address).wait().stdout
    assert "invalid data" not in output + process.wait().stdout


@pytest.mark.parametrize("program, size", [("ibv_rc_pingpong", 9000), ("ibv_ud_pingpong", 900)])
def test_pingpong(ends, program, size):
    exchange(ends, program, "-g", "-e", "-c", "-n", 20, "-s", size)


def test_rping(ends):
    (server, client), port = ends, next(ports)
    options = ("-a", server.address, "-p", port, "-V", "-C", 5, "-S", 40000)
    process = serve(server, port, "rping", "-s", *options)
    client.spawn("rping", "-c", *options).wait()
    process.wait()


# perftest would ask softib for as many outstanding reads as rxe allows, which is 128.
@pytest.mark.parametrize("command", ["ib_send_bw -s 20000", "ib_write_bw -s 70001",
                                     "ib_read_bw -o 16 -s 70001", "ib_atomic_bw -o 16"])
def test_perftest(ends, command):
    program, *options = command.split()
    exchange(ends, program, "-x", "-F", "-n", 20, "-u", 18, *options)


def test_page_offload(guest, ends):
    (server, client), port, chunk = ends, next(ports), 128 << 10
    data = random.Random(port).randbytes(5 * chunk // 2 + 7)
    (guest.scratch / f"{port}.in").write_bytes(data)
    worker = server.spawn("sh", "-c", f"softib offload serve --port {port} --threads 1 & "
                                      f"until [ -e {port}.done ]; do sleep 0.2; done; kill $!")
    worker.wait_for_output("listening on port")
    client.spawn("softib", "offload", "run", "sha256", "--chunk", chunk, "--workers",
                 f"{server.address}:{port}", f"{port}.in", f"{port}.out").wait()
    (guest.scratch / f"{port}.done").touch()
    worker.wait()
    assert (guest.scratch / f"{port}.out").read_text().split() == [
        hashlib.sha256(data[at:at + chunk]).hexdigest() for at in range(0, len(data), chunk)]


@pytest.fixture(scope="module")
def rds_ends(guest, softib):
    """Runs `softib rds` on softib's service outside, and on Linux's rds_rdma in the guest."""
    service = softib.spawn("sh", "-c", "softib rds serve & "
                                       "until [ -e rds.done ]; do sleep 0.2; done; kill $!; wait")
    service.wait_for_output("serving RDS")
    yield (lambda *words: softib.spawn("softib", "rds", *words, Rxe.address),
           lambda *words: guest.spawn("env", "SOFTIB_RDS=kernel", "softib", "rds", *words,
                                      Softib.address))
    counters = json.loads(softib.spawn("softib", "rds", "info", "--json").wait().stdout)["counters"]
    (guest.scratch / "rds.done").touch()
    service.wait()
    assert counters["malformed_fragments"] == 0 < counters["maps_received"]


def test_rds_pings(rds_ends):
    for run in reversed(rds_ends):
        assert "answer 2" in run("ping", "--count=2", "--interval=0", "--timeout=60").wait().stdout


@pytest.mark.parametrize("options", ["--count 300 --size 300000", "--count 20 --rdma"])
def test_rds_stress(rds_ends, options):
    for end in [run("stress", "--sockets=2", *options.split()) for run in rds_ends]:
        assert "bytes checked" in end.wait().stdout
