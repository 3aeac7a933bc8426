# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""softib in the guest, on the real dma-bufs of vgem, Linux's graphics driver for no GPU."""

import pytest

pytestmark = [pytest.mark.plain_build, pytest.mark.xdist_group("guest")]

CARD = "/dev/dri/card0"
USER = "setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"


@pytest.mark.parametrize("wire", ["direct", "packet"])
def test_a_dmabuf_is_registered_by_its_descriptor_and_not_by_its_address(guest, wire):
    guest.run("sh", "-ec", f"PATH=$PATH:/usr/sbin modprobe vgem; chmod 666 {CARD}")
    result = guest.run(
        *USER, "env", f"BEHAVIOUR_CARD={CARD}", "softib", "run", "--private", "--wire", wire,
        guest.installation.program("behaviour/behaviour"), "--launcher",
        "softib run --host node2 --", "descriptors/an_opaque_file_is_reached_only_by_descriptor")
    assert "PASSED  ] 1 test" in result.stderr and "belongs to /dmabuf" in result.stderr
