# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Adapter profiles: the named ones under stock programs, and those from files."""

import re

import pytest

from harness import CHECKOUT
from harness.pairs import TWO_HOSTS

LACKS = {
    "default": set(),
    "no-srq": {"srq", "xrc"},
    "no-windows": {"windows"},
    "minimal": {"srq", "windows", "atomics", "xrc", "atomic_write", "odp", "device_memory",
                "rereg", "cq_resize", "extended", "timestamps", "parent_domains", "import",
                "path_migration", "dmabuf"},
}

# No size is a power of two, as rounding up must not pass a limit.
SMALL = """\
[adapter]
base = minimal
name = mthca0
vendor_id = 0x2c9
part_id = 23108
link_layer = infiniband
active_mtu = 512
gids = empty, link-local v2, ipv4 v2

[limits]
max_qp = 11
max_qp_wr = 100
max_sge = 3
max_sge_rd = 2
max_inline_data = 28
max_qp_rd_atom = 3
max_cq = 5
max_cqe = 1000
max_mr = 7
max_mw = 9
max_srq = 3
max_srq_wr = 50
max_mtu = 1024

[capabilities]
srq = yes
windows = yes
multicast = no
"""


@pytest.fixture
def fabric(cold_fabric):
    """Each test starts it, with a profile."""
    return cold_fabric


def write(fabric, content):
    path = fabric.scratch / "adapter.ini"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o644)
    return path


def devinfo(fabric):
    output = fabric.run("ibv_devinfo", "-v").stdout
    return dict(re.findall(r"^\s*([^:\n]+):\t+(.*)$", output, re.MULTILINE))


def refusal(fabric, *arguments):
    result = fabric.softib(*arguments, check=False)
    assert result.returncode == 1
    line, = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("profile", LACKS)
def test_stock_programs_see_and_use_each_profile(fabric, profile):
    fabric.up(profile=profile)
    status, shown, lacks = fabric.status(), devinfo(fabric), LACKS[profile]
    assert status["profile"] == profile
    assert {name for name, on in status["adapter"]["capabilities"].items() if not on} == lacks
    for key, value in status["adapter"]["limits"].items():
        if key != "max_inline_data":
            assert int(shown.get(key, "0").split()[0], 0) == value, key
    assert (shown["max_srq"] == "0") == ("srq" in lacks)
    assert (shown["max_mw"] == "0") == ("windows" in lacks)
    assert ("ATOMIC_NONE" in shown["atomic_cap"]) == ("atomics" in lacks)

    TWO_HOSTS.run(fabric, "ibv_rc_pingpong", "-n", 20)
    TWO_HOSTS.run(fabric, "ibv_ud_pingpong", "-n", 20)
    if "srq" in lacks:
        result = fabric.run("ibv_srq_pingpong", check=False, env={"SOFTIB_LOG": "warn"})
        assert f"has no shared receive queues, under the profile {profile}" in result.stderr
    else:
        TWO_HOSTS.run(fabric, "ibv_srq_pingpong", "-n", 20)


@pytest.mark.parametrize("profile, expected", [
    ("connectx", ("mlx5_0", "0x02c9", "4119", "InfiniBand", "30", "4194303", "4096 (5)")),
    ("e810", ("irdma0", "0x8086", "5522", "Ethernet", "6", "1048574", "1024 (3)")),
    ("rxe", ("rxe0", "0xffffff", "0", "Ethernet", "30", "32767", "1024 (3)")),
])
def test_the_profiles_of_real_adapters_look_like_them(fabric, profile, expected):
    fabric.up(profile=profile)
    shown = devinfo(fabric)
    assert tuple(shown[key] for key in ("hca_id", "vendor_id", "vendor_part_id", "link_layer",
                                        "max_sge", "max_cqe", "active_mtu")) == expected


@pytest.mark.parametrize("program", ["ib_read_bw", "ib_send_bw"])
def test_perftest_fits_itself_to_the_minimal_adapter(fabric, program):
    fabric.up(profile="minimal")
    _, client = TWO_HOSTS.run(fabric, program, "-F", "-n", 20)
    assert re.search(r"Mtu +: 2048", client.stdout)


@pytest.mark.parametrize("content", ["base = minimal", SMALL], ids=["minimal", "small"])
def test_what_is_advertised_is_what_is_enforced(fabric, content):
    fabric.up(profile=write(fabric, content))
    inline = fabric.status()["adapter"]["limits"]["max_inline_data"]
    fabric.run(fabric.installation.program("programs/advertised"), inline)


def test_the_name_ids_and_mtu_show_everywhere(fabric):
    fabric.up(profile=write(fabric, SMALL))
    shown = devinfo(fabric)
    assert (shown["hca_id"], shown["vendor_id"], shown["vendor_part_id"]) == (
        "mthca0", "0x02c9", "23108")
    assert fabric.status()["hosts"][0]["adapters"][0]["name"] == "mthca0"
    files = fabric.run("cat", "/sys/class/infiniband/mthca0/node_desc",
                       "/sys/class/infiniband_mad/umad0/ibdev",
                       "/sys/class/infiniband_verbs/uverbs0/ibdev")
    assert files.stdout.splitlines() == ["node1 mthca0", "mthca0", "mthca0"]
    assert re.search(r"VendorId:\.+0x0002c9", fabric.run("smpquery", "nodeinfo", 2).stdout)
    assert re.search(r"MtuCap:\.+1024", fabric.run("smpquery", "portinfo", 2).stdout)
    refused = fabric.run("ibv_rc_pingpong", check=False, env={"SOFTIB_LOG": "warn"})
    assert "softib: node1/mthca0: a receive queue has at most 100 requests" in refused.stderr


def test_a_hosts_further_adapters_count_up_from_the_name(fabric):
    topology = fabric.save("cluster.net", (CHECKOUT / "tests/topologies/cluster.net").read_text())
    fabric.up(topology, profile=write(fabric, "name = rail_9"))
    names = {tuple(adapter["name"] for adapter in host["adapters"])
             for host in fabric.status()["hosts"]}
    assert ("rail_9", "rail_10") in names


def test_a_running_fabric_takes_only_its_own_profile(fabric):
    path = write(fabric, "srq = off")
    fabric.up(profile=path)
    fabric.softib("run", "--profile", "No-SRQ", "true")
    fabric.run("true")
    assert f"already up with --profile {path}, not minimal" in refusal(
        fabric, "run", "--profile", "minimal", "true")
    write(fabric, "srq = on")
    assert "what that file now holds" in refusal(fabric, "up", "--profile", path)


def test_a_file_reads_the_same_however_it_was_saved(fabric):
    fabric.up(profile=write(fabric, SMALL))
    for content in (
        SMALL.replace("\n", "\r\n").encode("utf-8-sig"),
        SMALL.encode("utf-16"),
        SMALL.replace(" = ", "\t=\t").replace("\n", "  # why\n\n; more\n\t  "),
        SMALL.upper().replace("MTHCA0", '"mthca0"').rstrip(),
        SMALL.replace("base = minimal\n", "") + "[ adapter ]\nbase: minimal",
    ):
        fabric.up(profile=write(fabric, content))


@pytest.mark.parametrize("content, cause", [
    ("[limits]\n\nmax_qps = 1", '3: unknown key "max_qps"'),
    ("max_qp = 1\nMAX_QP = 1", "2: max_qp was already set on line 1"),
    ("max_qp = 1,024", "1: max_qp takes a whole number"),
    ("max_qp = -1", "1: max_qp takes a whole number"),
    ("max_qp =", "1: max_qp has no value"),
    ("max_sge = 31", "1: max_sge is 31, outside 1 to 30"),
    ("max_mtu = 1500", "1: max_mtu is 256, 512"),
    ("active_mtu = 1500", "1: active_mtu is 256, 512"),
    ("cabled_port = 3", "1: cabled_port is 3, outside 1 to 2"),
    ("link_layer = roce", "1: link_layer is infiniband or ethernet"),
    ("gids = ipv4 v2, ipv6 v2", '1: a GID is empty, link-local v1, link-local v2, ipv4 v1 or ipv4'),
    ("gids = ipv4 v2,", "1: a GID is empty,"),
    ("gids = ipv4 v2, ipv4 v2", "1: the GID table has ipv4 v2 twice"),
    ("gids = ipv4 v1", "1: the GID table needs an entry ipv4 v2"),
    ("gids = " + "empty, " * 8 + "ipv4 v2", "1: a GID table has at most 8 entries"),
    ("srq = maybe", "1: srq takes yes or no"),
    ("base = tiny", "1: the base is default, no-srq, no-windows, minimal, connectx, e810 or rxe"),
    ("name = a/b", "1: a name is a letter"),
    ("name = " + "a" * 20, "1: a name has at most 17 characters"),
    ("[limits]\nsrq = no", "2: srq belongs in [capabilities]"),
    ("[limits] max_qp = 1", "1: a heading is"),
    ("\nmax_qp 5\nx = 1", "2: expected KEY = VALUE"),
    ("srq = no\n\0max_qp = 0", "2: this is not a text file"),
])
def test_a_bad_file_gets_one_line_with_the_place_and_the_cause(fabric, content, cause):
    path = write(fabric, content)
    assert refusal(fabric, "run", "--private", "--profile", path, "true").startswith(
        f"softib: {path}:{cause}")


def test_an_unknown_profile_gets_the_names(fabric):
    assert "minimal, connectx, e810 or rxe" in refusal(fabric, "up", "--profile", "nosrq")
