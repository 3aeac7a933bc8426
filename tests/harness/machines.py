# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Two network namespaces that stand for two machines, joined by a veth pair."""

from pathlib import Path

from .fabric import Fabric
from .namespaces import Namespaces, enter
from .process import Process

IPV4 = "10.77.0.1", "10.77.0.2"
IPV6 = "fd77::1", "fd77::2"


class Machines:
    """Each has a fabric's directory of its own. Only `administer` has any capability."""

    def __init__(self, fabric: Fabric, mtu: int = 9000):
        self.fabric = fabric
        self._namespaces = Namespaces(fabric)
        self._pids = [self._namespaces.add("--net", "--uts") for _ in IPV4]
        self.administer(0, f"ip link add eth0 mtu {mtu} type veth peer name eth0 mtu {mtu} "
                           f"netns {self._pids[1]}")
        for number, (four, six) in enumerate(zip(IPV4, IPV6)):
            self.administer(number, f"hostname machine{number}; ip link set lo up; "
                                    f"ip address add {four}/24 dev eth0; "
                                    f"ip address add {six}/64 dev eth0 nodad; ip link set eth0 up")

    def administer(self, number: int, script: str) -> str:
        entry = enter(self._pids[number], "--net", "--uts")
        return self.fabric.run_outside(*entry, "sh", "-ec", script).stdout

    def directory(self, number: int) -> Path:
        return self.fabric.scratch / f"fabric{number}"

    def prefix(self, number: int) -> tuple[object, ...]:
        """What runs a command there."""
        return (*enter(self._pids[number], "--net", "--uts"),
                "setpriv", "--bounding-set=-all", "--no-new-privs",
                "env", f"SOFTIB_FABRIC={self.directory(number)}")

    def softib(self, number: int, *arguments: object, **options) -> Process:
        return self.fabric.spawn_outside(*self.prefix(number), "softib", *arguments, **options)

    def spawn(self, number: int, *command: object, **options) -> Process:
        return self.softib(number, "run", *command, **options)

    def status(self, number: int):
        return self.fabric.status(env={"SOFTIB_FABRIC": str(self.directory(number))})

    def counters(self, number: int):
        return self.status(number)["hosts"][0]["adapters"][0]["ports"][0]["counters"]

    def is_listening(self, number: int) -> bool:
        """By TCP or by the connection manager."""
        tables = Path(f"/proc/{self._pids[number]}/net").glob("tcp*")
        return (any(row.split()[3] == "0A" for table in tables for row in table.open())
                or bool(self.status(number)["listeners"]))

    def close(self) -> None:
        for number in range(len(self._pids)):
            if self.directory(number).exists():
                self.softib(number, "down").wait()
        self._namespaces.close()
