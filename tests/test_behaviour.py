# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Runs each group of the behaviour suite (tests/behaviour) for each wire and way to memory."""

import os
import subprocess

import pytest

from harness import Build
from harness.behaviour import SETTINGS, TIMEOUT, WAYS, expect_pass, start

pytestmark = pytest.mark.threads

# These groups start their own peers, so "one-process" would only repeat them.
ABOUT_PROCESSES = {"kills", "stops", "process", "threads", "window_races", "resources",
                   "imports", "shared_qps"}
# These take long, and would only repeat themselves in the other settings.
ONLY_FOR = {"limits": {"copy", "packet"}, "streams": {*WAYS, "packet"},
            "kills": {*WAYS, "move", "packet"},
            "huge": {"copy", "relay", "one-process", "packet"},
            "mappings": {"copy", "move"}, "memory": set(SETTINGS) - {"packet-map"}}
# These groups are about queues, states and timers, which know little of how the bytes move.
ABOUT_QUEUES = {"crowded", "events", "extended", "posting", "process", "retries", "srq", "states",
                "threads", "unreliable", "resources", "shared_qps"}
# Only --all runs these groups in these settings.
SIDELINES = {"move", "packet-map", "packet-relay"}
REPEATS = {**dict.fromkeys({*ABOUT_QUEUES, "stops", "window_races"}, SIDELINES),
           "process": SIDELINES - {"move"},
           "retries": {"map", "relay", "one-process", *SIDELINES},
           "kills": {"relay", "move"}, "memory": {"move"},
           "huge": {"one-process"}}
# Sanitizers make each process slow to start, so under them a few settings stand for the rest.
SANITIZED_ONLY_FOR = {**dict.fromkeys(ABOUT_QUEUES, {"copy", "packet"}),
                      "kills": {"map"}, "huge": set(), "limits": {"copy"}, "stops": {"copy"},
                      "memory": {"copy", "relay", "packet"}, "errors": {"copy", "relay", "packet"},
                      "ordering": {"map", "packet"}, "window_races": {"packet"},
                      "transfers": {"copy", "packet-relay"}, "placement": {"copy", "relay"},
                      "streams": {"copy", "relay"}, "harm": {"map"}, "model": {"copy", "packet"},
                      **dict.fromkeys(("tools", "kept_pages", "holes", "allocators", "cramped"),
                                      {"copy"})}
# These groups are slow, so the everyday suite runs them only in these settings.
EVERYDAY_ONLY_FOR = {"rules": {"copy", "packet"},
                     "kills": {"copy"}, "huge": {"copy"}, "stops": {"map", "packet"},
                     "placement": {"copy", "relay", "packet"},
                     "streams": {"copy", "relay"},
                     "harm": {"copy", "map"}, "model": {*WAYS, "packet"},
                     "tools": set(), "kept_pages": {"copy", "packet"}, "holes": {"copy"},
                     "allocators": {"copy"}, "cramped": {"copy", "map"},
                     "imports": {"copy", "relay"}, "descriptors": {"copy", "packet"},
                     "shared_qps": {"copy"}}


def groups(config):
    """Every group but "daemon", which needs a test of its own."""
    programs = Build.under_test(config).executables("tests/behaviour/behaviour")
    if not programs:
        return ["not-built"]
    names = subprocess.check_output([programs[0], "--list"], text=True).split()
    return sorted({name.split("/")[0] for name in names} - {"daemon"})


def marks(setting, group):
    sanitized = SANITIZED_ONLY_FOR.get(group, {*WAYS, "packet"})
    return ([pytest.mark.plain_build] * (setting not in sanitized)
            + [pytest.mark.slow] * (setting not in EVERYDAY_ONLY_FOR.get(group, SETTINGS))
            + [pytest.mark.thorough] * (setting in REPEATS.get(group, ())))


def pytest_generate_tests(metafunc):
    if "group" in metafunc.fixturenames:
        metafunc.parametrize("setting, group", [
            pytest.param(setting, group, marks=marks(setting, group))
            for setting in SETTINGS for group in groups(metafunc.config)
            if setting in ONLY_FOR.get(group, SETTINGS)
            and not (setting == "one-process" and group in ABOUT_PROCESSES)])


def test_group(cold_fabric, setting, group, pytestconfig):
    cold_fabric.up(wire=SETTINGS[setting].wire)
    expect_pass(start(cold_fabric, SETTINGS[setting], "--seed", pytestconfig.getoption("seed"),
                      group))


@pytest.mark.parametrize("name", ["unreliable", *(
    pytest.param(group, marks=pytest.mark.thorough)
    for group in sorted({*ABOUT_QUEUES, "transfers", "errors", "atomics", "windows", "ordering",
                         "rules"} - {"unreliable", "crowded", "threads", "resources"}))])
@pytest.mark.parametrize("way", ["copy", pytest.param("packet", marks=pytest.mark.thorough)])
def test_group_on_ethernet(cold_fabric, name, way):
    """The groups that are left out are about memory, processes and sizes, and not addresses."""
    cold_fabric.up(link_layer="ethernet", wire=SETTINGS[way].wire,
                   profile=cold_fabric.save("gids.ini", "gids = empty, ipv4 v1, ipv4 v2"))
    expect_pass(start(cold_fabric, SETTINGS[way], "--gid-index", 2, name))


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["copy", "packet"])
def test_datagrams_by_link_local_gids_and_by_roce_v1(cold_fabric, way):
    cold_fabric.up(link_layer="ethernet", wire=SETTINGS[way].wire, profile=cold_fabric.save(
        "gids.ini", "gids = link-local v1, link-local v2, ipv4 v1, ipv4 v2"))
    for index in range(3):
        expect_pass(start(
            cold_fabric, SETTINGS[way], "--gid-index", index,
            "unreliable/a_datagram_can_be_answered_from_its_completion_and_route_header",
            "unreliable/multicast_gives_each_member_one_copy_and_others_none"))


@pytest.mark.thorough
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_model_holds_for_further_seeds(cold_fabric, setting, pytestconfig):
    """Each setting has seeds of its own."""
    cold_fabric.up(wire=SETTINGS[setting].wire)
    first = int(pytestconfig.getoption("seed")) + 100 * (1 + list(SETTINGS).index(setting))
    for seed in range(first, first + 3):
        expect_pass(start(cold_fabric, SETTINGS[setting], "--seed", seed,
                          "model/random_requests_and_unmappings_act_on_pinned_pages"))


@pytest.mark.parametrize("setting", [*WAYS, "packet", "packet-relay"])
def test_daemon(cold_fabric, setting):
    fabric = cold_fabric
    fabric.up(wire=SETTINGS[setting].wire)
    daemon = fabric.status()["pid"]
    expect_pass(start(fabric, SETTINGS[setting], "--daemon-pid", daemon, "daemon"))
    os.waitpid(daemon, 0)  # Its sockets may close well before it gives up its folder.
    fabric.down()  # removes what the killed daemon left


def test_the_daemon_takes_in_little_of_an_xrc_send_that_no_receive_can_hold(cold_fabric):
    cold_fabric.up(wire="packet")
    expect_pass(start(cold_fabric, SETTINGS["packet"],
                      "extended/a_long_xrc_send_is_refused_as_soon_as_no_receive_can_hold_it"))
    assert 200 << 10 < cold_fabric.counters("node2")["rcv_bytes"] < 8 << 20


def test_atomics_stay_atomic_when_peers_use_different_ways(fabric):
    relayed = ("--launcher", "softib run --host node3 --memory relay --")
    expect_pass(start(fabric, WAYS["map"], *relayed,
                      "atomics/atomics_from_several_processes_lose_no_update"))


@pytest.mark.parametrize("setting, way", [
    *zip(WAYS, WAYS), pytest.param("move", "map", marks=pytest.mark.plain_build)])
def test_data_takes_the_intended_way_and_is_counted_at_the_ports(fabric, setting, way):
    written = 3 << 20  # by the test's longest write alone
    suite = start(fabric, SETTINGS[setting], "--linger",
                  "transfers/rc_writes_of_every_size_arrive_whole", stdin=subprocess.PIPE)
    suite.wait_for_output("test(s) run", TIMEOUT)
    process, = (entry for entry in fabric.status()["processes"] if entry["pid"] == suite.pid)
    expect_pass(suite)

    moved = process["moved"]
    assert moved.pop(way) >= written
    assert not any(moved.values())
    assert fabric.counters("node1")["xmit_bytes"] >= written
    assert fabric.counters("node2")["rcv_bytes"] >= written
    assert fabric.counters("node3")["rcv_bytes"] == 0
