# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""What a test needs from the machine, and what becomes of the test on a machine without it.

A need is the name of a program, or a key of FACILITIES. A test that lacks one is skipped with the
reason; with --no-skips, conftest.py turns that into a failure.
"""

import os
import re
import resource
import shutil
import socket
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pytest

from .user import User

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"  # where the tests' programs are looked for
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
# Current rdma-core, UCX, libfabric and Open MPI. Their programs find their own libraries.
CONDA = Path(f"/var/tmp/softib-conda-{os.geteuid()}/prefix")
CONDA_MPICH = CONDA.with_name("mpich")  # the same with MPICH
NODE_EXPORTER = Path(f"/var/tmp/softib-conda-{os.geteuid()}/unpacked/usr/bin",
                     "prometheus-node-exporter")

# Debian's packages, and patterns for the programs of each. A command that has one of these as a
# word needs that program, so its test needs no mark.
STOCK_PROGRAMS = {
    "dapl2-utils": "dapltest|dtest",
    "fio": "fio",
    "gdb": "gdb",
    "graphviz": "dot",
    "groff-base": "groff",
    "hwloc-nox": "lstopo",
    "ibverbs-utils": r"ibv_(asyncwatch|devices|devinfo|\w+_pingpong)",
    "infiniband-diags": r"ib(addr|hosts|linkinfo|netdiscover|nodes|ping|portstate|queryerrors|route"
                        r"|stat|status|switches|sysstat|tracert)|(perf|sa|smp)query|sminfo",
    "iperf3": "iperf3",
    "libfabric-bin": "fi_(info|pingpong)",
    "netpipe-openmpi": "NPopenmpi",
    "nftables": "nft",
    "openmpi-bin": "mpirun",
    "opensm": "opensm",
    "pciutils": "lspci",
    "perftest": "ib_(atomic|read|send|write)_(bw|lat)",
    "qperf": "qperf",
    "rdmacm-utils": r"cmtime|mckey|rcopy|rdma_x?(client|server)|riostream|rping|rstream|ucmatose"
                    r"|udaddy|udpong",
    "tmux": "tmux",
    "tshark": "tshark",
    "ucx-utils": "ucx_(info|perftest)",
    "valgrind": "valgrind",
    "zstd": "zstd",
}


def _works(*command: str) -> bool:
    """Whether the test user can run the command."""
    return subprocess.run(["env", *command], env={"PATH": PATH}, cwd="/", stdin=subprocess.DEVNULL,
                          capture_output=True, preexec_fn=User.for_tests().become).returncode == 0


def _has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _has_conda_packages() -> bool:
    return (CONDA.parent / "installed").exists() and CONDA.parent.lstat().st_uid == os.geteuid()


def _has_library(name: str) -> bool:
    return _works("sh", "-c", f"ldconfig -p | grep -F {name}")


# How to tell that the machine has each, and what to say if it does not.
FACILITIES: dict[str, tuple[Callable[[], object], str]] = {
    "bash-completion": (Path("/usr/share/bash-completion/bash_completion").exists,
                        "the package bash-completion is not installed"),
    "conda": (_has_conda_packages,
              "`scripts/test --all` has not installed conda-forge's releases"),
    "gloo": (Path("/usr/include/gloo/transport/ibverbs/device.h").exists,
             "the package libgloo-dev is not installed"),
    "ipv6": (_has_ipv6, "the loopback interface has no IPv6 address"),
    "isolation": (lambda: _works("unshare", "--map-root-user", "--mount", "--net", "sh", "-c",
                                 "ip link add type bridge && ip link add type veth"),
                  "an ordinary user cannot make namespaces with a bridge and a veth pair"),
    "jemalloc": (lambda: _has_library("libjemalloc.so.2"),
                 "the package libjemalloc2 is not installed"),
    "memlock": (lambda: not 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] < 8 << 20,
                "`ulimit -l` is below Linux's default of 8192"),
    "mpi-headers": (lambda: _works("pkg-config", "--exists", "ompi-c"),
                    "the package libopenmpi-dev is not installed"),
    "mpi-two-programs": (lambda: _works("HOME=/tmp", "mpirun", "--oversubscribe",
                                        "-n", "1", "true", ":", "-n", "1", "true"),
                         "even without softib, this mpirun fails on a job of two programs"),
    # Ubuntu's AppArmor lets a user make the namespaces, but gives no capability in them.
    "namespaces": (lambda: _works("unshare", "--map-root-user", "--mount", "--pid", "--fork",
                                  "--mount-proc", "true"),
                   "an ordinary user cannot make user, mount and PID namespaces"),
    "networks": (lambda: _works("unshare", "--map-root-user", "--net",
                                "ip", "link", "add", "type", "veth"),
                 "an ordinary user cannot make a network namespace with a veth pair"),
    "no-adapter": (lambda: not os.path.isdir("/dev/infiniband"),
                   "this machine has an RDMA adapter of its own"),
    "node_exporter": (NODE_EXPORTER.exists,
                      "`scripts/test --all` has not unpacked prometheus-node-exporter"),
    "ptrace": (lambda: not YAMA.exists() or YAMA.read_text().strip() == "0",
               "Yama keeps a user's processes from reading each other's memory"),
    "pyverbs": (lambda: _works("/usr/bin/python3", "-c", "import pyverbs.device")
                and any(Path("/usr/share/doc/rdma-core/tests").glob("test_*")),
                "the package python3-pyverbs, with its tests in /usr/share/doc, is not installed"),
    "root": (lambda: os.geteuid() == 0, "only root can act as another user"),
    # Older ones fail in most runs where vm.mmap_rnd_bits is 32.
    "tsan": (lambda: _works("sh", "-ec", "for run in 1 2 3 4 5; do"
                            " LD_PRELOAD=$(cc -print-file-name=libtsan.so) /bin/true; done"),
             "this compiler's ThreadSanitizer does not run on this kernel"),
    "tun": (lambda: _works("sh", "-c", "test -c /dev/net/tun && : <>/dev/net/tun"),
            "an ordinary user cannot open /dev/net/tun"),
}


def _package_of(program: str) -> str | None:
    return next((package for package, pattern in STOCK_PROGRAMS.items()
                 if re.fullmatch(pattern, program)), None)


@cache
def _why_missing(need: str) -> str | None:
    if need in FACILITIES:
        is_present, reason = FACILITIES[need]
        return None if is_present() else reason
    if shutil.which(need, path=PATH):
        return None
    package = _package_of(need)
    return f"the package {package} is not installed" if package else f"{need} is not installed"


def require(*needs: str) -> None:
    """Skips the running test unless the machine has all of these."""
    __tracebackhide__ = True
    for need in needs:
        if reason := _why_missing(need):
            pytest.skip(reason)


def require_programs_of(command: str) -> None:
    """The same for the stock programs that a command names, in a shell's script too."""
    __tracebackhide__ = True
    words = re.findall(r"[\w-]+", command)
    require(*filter(_package_of, words))
    if "unshare" in words:
        require("namespaces")
