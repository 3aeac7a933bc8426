# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""One of Linux's drivers in the guest, softib outside it, and programs that run between them."""

import contextlib
import hashlib
import itertools
import json
import random

from .guest import ADDRESSES, OUTSIDE

ports = itertools.count(21000)

# rdma_cm's listeners show in `rdma resource`, and perftest's in /proc/net.
AWAIT_LISTENER = """
until grep -q ":$(printf %04X "$1") .* 0A " /proc/net/tcp /proc/net/tcp6 ||
      eval "$2" | grep -q "[: ]$1\\b"; do sleep 0.05; done"""


class Linux:
    gid = 1  # after the link-local one
    listeners = "rdma resource show cm_id"

    def __init__(self, guest, driver):
        self.address, self.device, self.spawn = ADDRESSES[driver], f"{driver}0", guest.spawn


class Softib:
    """As a context manager, a fabric on `driver`'s network. `kind` is --roce or --iwarp."""

    device = "sib0"
    gid = 0
    listeners = "softib status --json | grep port"

    def __init__(self, guest, driver, kind, *options):
        self.address = OUTSIDE[driver]
        self._guest = guest
        self._options = (kind, self.address, *options)
        self._fabric = f"SOFTIB_FABRIC={guest.scratch}/fabric{next(ports)}"

    def __enter__(self):
        self._softib("up", *self._options).wait()
        return self

    def __exit__(self, *exception):
        self._softib("down").wait()

    def _softib(self, *arguments):
        return self._guest.spawn_outside("env", self._fabric, "softib", *arguments)

    def spawn(self, *command):
        return self._softib("run", *command)

    def counters(self):
        status = json.loads(self._softib("status", "--json").wait().stdout)
        return status["hosts"][0]["adapters"][0]["ports"][0]["counters"]

    @contextlib.contextmanager
    def expecting_traffic(self):
        """Packets have crossed both ways afterwards, all of them good."""
        before = self.counters()
        yield
        after = self.counters()
        assert all(after[name] > before[name] for name in ("xmit_packets", "rcv_packets"))
        assert after["rcv_errors"] == before["rcv_errors"]


def serve(server, port, *command):
    process = server.spawn(*command)
    server.spawn("sh", "-c", AWAIT_LISTENER, "sh", port, server.listeners).wait()
    return process


def run_both(server, client, port, server_command, client_command):
    process = serve(server, port, *server_command)
    client.spawn(*client_command).wait()
    process.wait()


def rping(server, client, run=run_both):
    port = next(ports)
    options = ("-a", server.address, "-p", port, "-V", "-C", 5, "-S", 40000)
    run(server, client, port, ("rping", "-s", *options), ("rping", "-c", *options))


def offload(guest, server, client):
    port, chunk = next(ports), 128 << 10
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
