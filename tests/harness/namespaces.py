# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Namespaces that last as long as a test wants them."""

import subprocess

from .fabric import Fabric
from .process import Process


def enter(pid: int, *kinds: str) -> tuple[object, ...]:
    """What runs a command in the user namespace of `pid`, and in those of `kinds`."""
    return "nsenter", "--target", pid, "--user", "--preserve-credentials", *kinds


class Namespaces:
    """A user namespace, and others within it. An idle process holds each."""

    def __init__(self, fabric: Fabric):
        self._fabric = fabric
        self._holders: list[Process] = []
        self._owner = self._hold("unshare", "--user", "--map-root-user")

    def _hold(self, *command: object, setup: str = "") -> int:
        holder = self._fabric.spawn_outside(*command, "sh", "-c", f"{setup}echo ready && exec cat",
                                            stdin=subprocess.PIPE)
        holder.wait_for_output("ready")
        self._holders.append(holder)
        return holder.pid

    def add(self, *kinds: str, setup: str = "") -> int:
        """Takes options of `unshare`, and returns the process id of the holder, whose shell
        command starts with `setup`."""
        return self._hold(*enter(self._owner), "unshare", *kinds, setup=setup)

    def close(self) -> None:
        for holder in reversed(self._holders):
            holder.wait()
