# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""rdma-core's example programs, as the distribution builds them."""

import re

import pytest

from harness.pairs import RELAYED, TWO_HOSTS, between_and_within

ITERATIONS = 200
PINGPONG_SIZES = {
    "ibv_rc_pingpong": 16384,
    "ibv_uc_pingpong": 16384,
    "ibv_ud_pingpong": 2048,
    "ibv_srq_pingpong": 16384,
}


def digits(guid):
    return guid.removeprefix("0x").replace(":", "")


def adapter(fabric, host):
    entry, = (entry for entry in fabric.status()["hosts"] if entry["name"] == host)
    return entry["adapters"][0]


def devinfo(fabric, host):
    output = fabric.run("ibv_devinfo", "-v", host=host).stdout
    return dict(re.findall(r"^\s*([^:\n]+):\t+(.*)$", output, re.MULTILINE))


def check_pingpong(fabric, pair, program, *options, size):
    payload = ITERATIONS * size
    for result in pair.run(fabric, program, "-n", ITERATIONS, "-s", size, *options):
        assert f"{2 * payload} bytes in" in result.stdout
        assert f"{ITERATIONS} iters in" in result.stdout
        assert "invalid data" not in result.stdout  # all that -c does about it
    pair.assert_carried(fabric, to_server=payload, to_client=payload)


@pytest.mark.parametrize("host", ["node1", "node8"])
def test_ibv_devices_lists_only_the_hosts_own_adapter(fabric, host):
    rows = fabric.run("ibv_devices", host=host).stdout.splitlines()[2:]
    assert [row.split() for row in rows] == [["sib0", digits(adapter(fabric, host)["guid"])]]


def test_ibv_devinfo_shows_an_active_infiniband_port(fabric):
    shown = devinfo(fabric, "node2")
    expected = adapter(fabric, "node2")
    port, = expected["ports"]
    assert shown["hca_id"] == "sib0"
    assert shown["transport"] == "InfiniBand (0)"
    assert shown["link_layer"] == "InfiniBand"
    assert shown["state"] == "PORT_ACTIVE (4)"
    assert shown["phys_state"] == "LINK_UP (5)"
    assert int(shown["port_lid"]) == port["lid"]
    assert int(shown["sm_lid"]) != 0
    assert digits(shown["node_guid"]) == digits(expected["guid"])
    assert digits(shown["GID[  0]"]) == "fe80000000000000" + digits(port["guid"])


def test_ibv_devinfo_shows_the_limits_of_real_hardware(fabric):
    shown = devinfo(fabric, "node1")
    assert int(shown["max_msg_sz"], 16) == 2**31
    assert int(shown["max_cqe"]) >= 2**22 - 1
    assert int(shown["max_sge"]) == 30
    assert int(shown["max_qp"]) >= 65536
    assert int(shown["max_mr"]) >= 65536
    assert shown["atomic_cap"] != "ATOMIC_NONE (0)"


@between_and_within
@pytest.mark.parametrize("options", ["", "-e", "-c"])
@pytest.mark.parametrize("program", PINGPONG_SIZES)
def test_pingpong(fabric, pair, program, options):
    check_pingpong(fabric, pair, program, *options.split(), size=PINGPONG_SIZES[program])


@pytest.mark.parametrize("program", PINGPONG_SIZES)
def test_pingpong_addressed_by_gid(fabric, program):
    check_pingpong(fabric, TWO_HOSTS, program, "-c", "-g", 0, size=64)


@pytest.mark.sampled
@pytest.mark.parametrize("options", ["-c", "-c -e"])
@pytest.mark.parametrize("program", PINGPONG_SIZES)
def test_pingpong_relayed(fabric, program, options):
    size = 2048 if program == "ibv_ud_pingpong" else 256 * 1024
    check_pingpong(fabric, RELAYED, program, *options.split(), size=size)
