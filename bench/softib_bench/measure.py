# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Takes one sample of a row."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import ethernet, guest, ipoib, mpi, offload, rows, subnet
from .fabric import Fabric, private_fabric
from .machine import resident_bytes
from .process import Process, free_port
from .rows import Contest, Cost, Crossing, Emulated, Job, Race, Stream
from .workloads import OnFabric, Perftest, Workload


@dataclass(frozen=True)
class Bench:
    softib: Path
    cores: tuple[int, int]  # the server's and the client's

    def compare(self, row: Contest, softib_first: bool) -> tuple[float, float]:
        """softib's figure and the peer's, taken back to back."""
        if isinstance(row, Race):
            return subnet.race(self.softib, row, softib_first)
        if isinstance(row, Job):
            return mpi.compare(self.softib, row, self.cores, softib_first)
        if isinstance(row, Crossing):
            return ethernet.compare(self.softib, row, self.cores, softib_first)
        if isinstance(row, Emulated):
            return guest.compare(self.softib, row, softib_first)
        if isinstance(row, Stream):
            return ipoib.compare(self.softib, row, self.cores, softib_first)
        if softib_first:
            ours, theirs = self._time(row.softib), self._time(row.peer)
        else:
            theirs, ours = self._time(row.peer), self._time(row.softib)
        return row.unit.convert(ours, row.softib.size), row.unit.convert(theirs, row.peer.size)

    def cost(self, row: Cost) -> float:
        if row is rows.SRQ_BUFFERS:
            emulated, real = (work.receive_buffers(self._run(work))
                              for work in (rows.EMULATED_SRQ, rows.REAL_SRQ))
            return emulated / real
        with private_fabric(self.softib) as fabric:
            if row in offload.COSTS:
                return offload.COSTS[row](fabric, self.cores)
            return COSTS[row](fabric)

    def _time(self, work: Workload) -> float:
        return work.seconds_per_message(self._run(work))

    def _run(self, work: Workload) -> str:
        port = free_port()
        if not isinstance(work, OnFabric):
            return self._run_pair(work.server(port), work.client(port), port, work.environment())
        with private_fabric(self.softib) as fabric:
            fabric.command("up")
            server = _on_host(fabric, work, work.server_host, work.server(port))
            client = _on_host(fabric, work, work.client_host, work.client(port))
            return self._run_pair(server, client, port, {
                **fabric.environment, **work.environment(), "SOFTIB_MEMORY": work.memory})

    def _run_pair(self, server_command: list[str], client_command: list[str], port: int,
                  settings: dict[str, str]) -> str:
        with Process(server_command, settings, self.cores[0]) as server:
            server.wait_listening(port)
            with Process(client_command, settings, self.cores[1]) as client:
                output = client.finish()
            server.finish()
        return output


def _on_host(fabric: Fabric, work: OnFabric, host: str, command: list[str]) -> list[str]:
    if isinstance(work, Perftest) and work.mapped:
        command.insert(1, f"--mmap={fabric.shared_file(host, work.buffer_size)}")
    return fabric.on_host(host, command)


def _cold_start(fabric: Fabric) -> float:
    start = time.perf_counter()
    fabric.command("run", "true")
    return time.perf_counter() - start


def _idle_memory(fabric: Fabric) -> float:
    fabric.command("up")
    return resident_bytes(Path(f"/proc/{fabric.daemon_pid()}/status").read_text()) / 1e6


COSTS: dict[Cost, Callable[[Fabric], float]] = {
    rows.COLD_START: _cold_start,
    rows.IDLE_MEMORY: _idle_memory,
    rows.LARGE_START: lambda fabric: subnet.start(fabric, rows.LARGE_TREE).seconds,
    rows.LARGE_MEMORY: lambda fabric: subnet.start(fabric, rows.LARGE_TREE).resident / 1e6,
    rows.GROWTH: lambda fabric: subnet.growth(fabric, rows.MIDDLE_TREE, rows.LARGE_TREE),
}
