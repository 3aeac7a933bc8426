softib-ipoib(1)

; SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only

# NAME

softib-ipoib - make a network interface that carries IP over InfiniBand

# SYNOPSIS

*softib ipoib* [_OPTION_...] _ADDRESS_/_PREFIX_...

# DESCRIPTION

It makes a TUN interface with up to 16 IPv4 and IPv6 addresses, and carries its
packets over an InfiniBand port until SIGINT or SIGTERM. The interface also gets
the link-local address of the port's GUID, and follows the addresses and routes
that *ip*(8) adds later. A line is printed when the link comes up or goes down.

It needs CAP_NET_ADMIN, which *unshare --map-root-user --net* gives. Where there
is no adapter, start it under *softib run*.

# OPTIONS

*--mode* *connected*|*datagram*
	Connected mode (RFC 4755), the default, has an MTU of 65,520, and sends
	datagrams to peers that take no connections. In datagram mode (RFC 4391)
	the MTU is 4 less than the broadcast group's.

*--name* _NAME_
	The interface. The default is _ib0_.

*--pkey* _P_
	The partition, such as 0x8001. The default is the port's first. It needs a
	broadcast group, which OpenSM makes for a partition marked *ipoib*.

*--device* _NAME_, *--port* _N_
	The adapter and its port. The default is the first that is active.

# ENVIRONMENT

*SOFTIB_FABRIC*
	The fabric's directory. Set it before entering a user namespace, in which
	your user id, and so the default, is different.

*SOFTIB_LOG*
	*warn* shows failed connections and addresses in conflict.

# EXIT STATUS

0 after SIGINT or SIGTERM, 2 for a bad command line, and 1 for any other
failure, such as the removal of the interface or the adapter.

# LIMITS

Connected mode handles the port's CM messages itself. So a port has at most one
interface in that mode, and on a real adapter the kernel's *ib_cm* must not be
loaded. Use one interface for each port and partition.

The kernel sees no link layer. *ip neighbour* shows nothing, and there is no
DHCP, IPv6 autoconfiguration, proxy ARP or detection of duplicate addresses.

# EXAMPLE

After *softib up*, in two terminals, with node2 and 10.9.0.2/24 in the second:

```
export SOFTIB_FABRIC=/dev/shm/softib-$(id -u)
unshare --map-root-user --net
softib run --host node1 softib ipoib 10.9.0.1/24 &
ping 10.9.0.2
```

# SEE ALSO

*ip*(8), *opensm*(8), *unshare*(1)
