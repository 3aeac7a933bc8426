# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""The schedule of `softib check` is never an illegal one: the behaviour suite passes under it."""

import re

import pytest

from harness.behaviour import TIMEOUT, TO_NODE2

# The other groups pin down what a ConnectX does beyond the specification, or take long.
GROUPS = ["transfers", "atomics", "posting", "srq", "states", "threads", "unreliable", "windows",
          "retries", "kept_pages", "errors", "process", "descriptors", "imports", "shared_qps"]
# One for each temper of the schedule.
SEEDS = [1, 3, 4, 5, 6, 7]


def cases():
    for index, group in enumerate(GROUPS):
        for seed in SEEDS:
            is_sample = seed == SEEDS[index % len(SEEDS)]
            marks = [] if is_sample else [pytest.mark.thorough]
            if group not in ("posting", "states", "srq"):
                marks.append(pytest.mark.slow)
            yield pytest.param("direct", group, seed, marks=marks)
        yield pytest.param("packet", group, 5, marks=[pytest.mark.thorough])


@pytest.mark.threads
@pytest.mark.parametrize("wire, group, seed", cases())
def test_the_behaviour_suite_passes(cold_fabric, installation, wire, group, seed):
    """It makes mistakes on purpose, and looks at the buffers of requests that have failed."""
    rules = cold_fabric.save("rules", "* library *\n" + "buffer-in-use program behaviour\n" * (
        group == "errors"))
    result = cold_fabric.spawn_softib(
        "check", "--seed", seed, "--wire", wire, "--suppressions", rules,
        installation.program("behaviour/behaviour"), *TO_NODE2, "--seed", 1, group).wait(TIMEOUT)
    assert re.search(r"PASSED +\] [1-9]\d* test", result.stderr), result


@pytest.mark.parametrize("mistake, rule", [
    ("send_buffer_reused", "send-buffer-changed"),
    ("send_deregistered_after_the_post", "deregistered-in-use"),
    ("qp_destroyed_after_its_goodbye", "destroyed-in-use"),
    ("read_buffer_sent_on", "missing-fence"),
    ("more_reads_than_the_peer_accepts", "too-many-reads"),
    ("pd_freed_before_its_mr", "destroy-order"),
])
def test_strict_mode_names_the_rule_and_keeps_the_status(fabric, installation, mistake, rule):
    def run(side):
        return fabric.softib("run", "--strict", installation.program("mistakes/mistakes"), mistake,
                             side, find_leaks=False).stderr

    assert re.search(rf"strict: .* \[{rule}\]$", run("wrong"), re.M)
    assert f"[{rule}]" not in run("right")
