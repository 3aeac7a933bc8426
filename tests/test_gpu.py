# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""What software for GPU clusters needs of the adapter. None of these tests needs a GPU."""

import errno
import subprocess

import pytest

from harness import CONDA
from harness.build import CHECKOUT

FLOATS = 1_000_003

WITH_A_DOMAIN = """
import ctypes, mmap, sys
from ctypes import c_size_t, c_uint64, c_void_p
verbs, libc = ctypes.CDLL("libibverbs.so.1", use_errno=True), ctypes.CDLL(None)

def pointer(function, *arguments):
    function.restype = c_void_p
    return c_void_p(function(*arguments))

device = c_void_p.from_address(pointer(verbs.ibv_get_device_list, None).value)
pd = pointer(verbs.ibv_alloc_pd, pointer(verbs.ibv_open_device, device))
"""
PROBE = WITH_A_DOMAIN + """
import os
for fd in -1, os.memfd_create("page"):
    fd < 0 or os.ftruncate(fd, 4096)
    mr = pointer(verbs.ibv_reg_dmabuf_mr, pd, c_uint64(0), c_size_t(4096), c_uint64(0), fd, 0)
    print(0 if mr else ctypes.get_errno())
"""
# Its argument names a file that it maps, as the dynamic loader would a library.
REGISTER_RESERVED = WITH_A_DOMAIN + """
with open(sys.argv[1]) as file:
    library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
reserved = pointer(libc.mmap, None, c_size_t(1 << 21), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
                   -1, c_size_t(0))
assert not pointer(verbs.ibv_reg_mr, pd, reserved, c_size_t(4096), 1)
print(ctypes.get_errno())
"""


@pytest.fixture(scope="module")
def gloo_allreduce(tmp_path_factory):
    program = tmp_path_factory.mktemp("gloo") / "gloo_allreduce"
    subprocess.run(["g++", "-Wall", "-Wextra", "-Werror", "-o", program,
                    CHECKOUT / "tests/programs/gloo_allreduce.cc", "-lgloo"], check=True)
    return program.read_bytes()


@pytest.mark.slow
@pytest.mark.plain_build
@pytest.mark.needs("g++", "gloo")
@pytest.mark.xdist_group("gloo")
@pytest.mark.parametrize("ranks, options", [(2, ()), (4, ()), (8, ()), (4, ("--memory", "relay")),
                                            (3, ("--wire", "packet"))])
def test_gloo_sums_over_its_ibverbs_transport(cold_fabric, gloo_allreduce, ranks, options):
    """Each rank takes in nearly a whole vector at least, in each of its 15 all-reduces."""
    program = cold_fabric.scratch / "gloo_allreduce"
    program.write_bytes(gloo_allreduce)
    program.chmod(0o755)
    result = cold_fabric.softib("each", "-n", ranks, *options,
                                f"--expect-traffic={15 * (ranks - 1) * FLOATS * 4}",
                                program, cold_fabric.scratch, FLOATS)
    assert sorted(result.stdout.splitlines()) == [
        f"node{rank + 1}: rank {rank}: the sums are right" for rank in range(ranks)]


def test_the_probe_for_gpudirect_says_no_although_files_can_be_registered(fabric):
    result = fabric.run("/usr/bin/python3", "-c", PROBE)
    assert result.stdout.split() == [str(errno.EOPNOTSUPP), "0"]
    assert result.stderr == "" and fabric.status()["reasons"] == []


@pytest.mark.parametrize("profile", ["minimal", "rxe"])
def test_an_adapter_with_no_dmabuf_registers_no_file(cold_fabric, profile):
    cold_fabric.up(profile=profile)
    result = cold_fabric.run("/usr/bin/python3", "-c", PROBE)
    assert result.stdout.split() == [str(errno.EOPNOTSUPP)] * 2


@pytest.mark.slow
@pytest.mark.plain_build
@pytest.mark.needs("conda")
def test_ucx_takes_the_adapter_to_have_no_gpudirect(fabric):
    domains = fabric.run(CONDA / "bin/ucx_info", "-d").stdout.split("# Memory domain: ")
    ours, = (domain for domain in domains if domain.startswith("sib0"))
    assert "register: unlimited" in ours and "dmabuf" not in ours


@pytest.mark.parametrize("library, cause", [
    ("libcuda.so.570.86", "are GPU memory, which the processor cannot reach"),
    ("libhsa-runtime64.so.1", "are GPU memory, which the processor cannot reach"),
    ("libother.so.1", "are not all mapped and writable")])
def test_an_address_that_a_gpu_driver_has_reserved_is_refused_as_such(fabric, library, cause):
    """The stand-ins are a file with the driver's name, and a mapping that allows no access."""
    result = fabric.run("/usr/bin/python3", "-c", REGISTER_RESERVED, fabric.save(library, "0"))
    line, = result.stderr.splitlines()
    assert int(result.stdout) == errno.EFAULT and cause in line
