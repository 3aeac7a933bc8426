# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""A short random walk over the verbs. For a long one: softib run build/tests/programs/walk 1 600"""

import re

import pytest


@pytest.mark.sampled
@pytest.mark.parametrize("wire", ["direct", "packet"])
@pytest.mark.parametrize("memory", ["auto", "relay"])
def test_a_random_walk_neither_crashes_nor_hangs_nor_leaks(cold_fabric, wire, memory):
    fabric = cold_fabric
    fabric.up(wire=wire)
    result = fabric.run(fabric.installation.program("programs/walk"), 1, 2, memory=memory)
    assert re.match(r"\d+ calls, [1-9]\d* good and [1-9]\d* bad", result.stdout)
    assert fabric.status()["processes"] == []
