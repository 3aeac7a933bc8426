/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What `softib run` tells the library, and the files that they share with the daemon. */
#ifndef SOFTIB_IPC_ENVIRONMENT_H
#define SOFTIB_IPC_ENVIRONMENT_H

#define ENV_FABRIC "SOFTIB_FABRIC" /* the fabric's directory */
#define ENV_HOST "SOFTIB_HOST" /* the host's name; the first host if unset */
#define ENV_MEMORY "SOFTIB_MEMORY" /* auto, move or relay */
#define ENV_MOVES "SOFTIB_MOVES" /* the budget of a process, with move */
#define ENV_PLACEMENT "SOFTIB_PLACEMENT" /* auto or immediate */
#define ENV_STRICT "SOFTIB_STRICT" /* 1 or 0 */
#define ENV_ADDRESS "SOFTIB_ADDRESS" /* a real address that stands for the host, in a container */

/* For libsoftib-rds.so, which knows nothing of fabrics: see rds/channel.h. */
#define ENV_RDS_SOCKET "SOFTIB_RDS"
#define ENV_RDS_PROGRAM "SOFTIB_RDS_START"
#define ENV_RDS_WAKER "SOFTIB_RDS_WAKE"

/* In the fabric's directory. */
#define FILE_RDS "rds" /* a folder, with the socket of each host's RDS service */
#define FILE_SOCKET "socket"
#define FILE_LOCK "lock" /* locked for as long as the daemon lives */
#define FILE_HOSTS "hosts" /* "ADDRESS NAME\n" for each host, in order */
#define FILE_SYSFS "softib-sysfs" /* a folder: see ipc/sysfs.h */

/* Starts the hosts file of a fabric whose host has the machine's own name and addresses. */
#define HOSTS_ARE_REAL "real\n"

/* Host N, counted from 1, has the IPv4 address HOST_NETWORK + N. */
#define HOST_NETWORK 0x7f4d0000u /* 127.77.0.0/16 */
/* For printf(), from a host's index, which is counted from 0. */
#define HOST_ADDRESS_FORMAT "127.77.%u.%u"
#define HOST_ADDRESS(index) ((unsigned)(index) + 1) / 256, ((unsigned)(index) + 1) % 256

#endif
