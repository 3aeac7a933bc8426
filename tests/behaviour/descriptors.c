/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Regions that are registered by descriptor. Other files mostly stand in for a dma-buf. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/probe.h"

#define FILE_BYTES (256 * KIB)
#define OPAQUE_BYTES (16 * KIB) /* Secret memory counts against `ulimit -l`. */
#define FAR_IOVA (UINT64_C(1) << 62)

struct part {
	size_t offset, length;
	uint64_t iova;
};

static int sized(int fd)
{
	require(fd >= 0 && ftruncate(fd, FILE_BYTES) == 0);
	return fd;
}

static size_t size_of(int fd)
{
	struct stat file;

	require(!fstat(fd, &file));
	return file.st_size;
}

static int open_memfd(void)
{
	return sized(memfd_create("region", MFD_CLOEXEC));
}

static int open_temporary(void)
{
	char path[] = P_tmpdir "/regionXXXXXX";
	int fd = mkostemp(path, O_CLOEXEC);

	unlink(path);
	return sized(fd);
}

/* A "dumb" buffer of a graphics driver, exported. The layouts are those of drm_mode.h and drm.h. */
static int open_dmabuf(const char *card)
{
	struct {
		uint32_t height, width, bits, flags, handle, pitch;
		uint64_t size;
	} buffer = { .height = OPAQUE_BYTES / KIB, .width = KIB / 4, .bits = 32 };
	int device = open(card, O_RDWR | O_CLOEXEC);

	require(!ioctl(device, _IOWR('d', 0xb2, buffer), &buffer));

	struct {
		uint32_t handle, flags;
		int fd;
	} export = { buffer.handle, O_RDWR | O_CLOEXEC, -1 };

	require(!ioctl(device, _IOWR('d', 0x2d, export), &export) && !close(device));
	return export.fd;
}

/*
 * No system call reaches its pages. It is a dma-buf if $BEHAVIOUR_CARD names a graphics card. Else
 * it is secret memory, or -1 if the kernel has none.
 */
static int open_opaque(void)
{
	const char *card = getenv("BEHAVIOUR_CARD");

	if (card)
		return open_dmabuf(card);

	int fd = (int)syscall(SYS_memfd_secret, O_CLOEXEC);

	require(fd < 0 || ftruncate(fd, OPAQUE_BYTES) == 0);
	return fd;
}

static uint8_t *map_file(int fd)
{
	void *bytes = mmap(NULL, size_of(fd), WRITABLE, MAP_SHARED, fd, 0);

	require(bytes != MAP_FAILED);
	return bytes;
}

/* What probe.h needs of a region, whose address is then its iova. */
static struct ibv_mr at_iova(const struct ibv_mr *mr, uint64_t iova)
{
	struct ibv_mr view = *mr;

	view.addr = (void *)(uintptr_t)iova;
	return view;
}

static void exercise_part(struct pair pair, int fd, struct part part)
{
	size_t size = size_of(fd), offset = part.offset, length = part.length;
	uint64_t iova = part.iova;
	uint8_t *bytes = map_file(fd);
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(pair.near->pd, offset, length, iova, fd, ALL_RIGHTS);

	require(mr && !close(fd));
	assert_int_equal((uintptr_t)mr->addr, offset);
	assert_int_equal(mr->length, length);
	pattern_write(bytes + offset, length, 5);

	struct ibv_mr view = at_iova(mr, iova);
	uint32_t mark = exercise_region(pair, &view, 5);

	expect_pattern(bytes, offset, BLANK);
	expect_pattern(bytes + offset, length, mark);
	expect_pattern(bytes + offset + length, size - offset - length, BLANK);
	require(!munmap(bytes, size));
	expect_region(pair, &view, mark);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void exercise_files(int (*open_file)(void))
{
	struct pair pair = pair_connected();

	for (size_t part = 0; part < 3; part++) {
		int fd = open_file();
		const struct part parts[] = {
			{ 0, size_of(fd), 0 },
			{ 104, 3000, FAR_IOVA + 104 },
			{ size_of(fd) / 4 + 4088, size_of(fd) / 2 + 3, 4088 },
		};

		scenario("part %zu", part);
		exercise_part(pair, fd, parts[part]);
	}
}

COMMON_TEST(any_part_of_a_memfd_is_reached_at_any_iova_after_its_descriptor_is_closed)
{
	exercise_files(open_memfd);
}

COMMON_TEST(so_is_any_part_of_an_ordinary_file)
{
	exercise_files(open_temporary);
}

TEST(a_file_is_reached_no_further_than_its_region)
{
	struct pair pair = pair_connected();
	int fd = open_memfd();
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(pair.near->pd, 8, 100, 8, fd, ALL_RIGHTS);

	require(mr);
	pair.far->remote.buffer = 8;
	post(pair.far, IBV_WR_RDMA_WRITE, .length = 101, .rkey = mr->rkey);
	expect_completion(pair.far, 0, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	close(fd);
}

TEST(a_descriptor_that_is_open_for_reading_gives_a_region_for_reading)
{
	struct pair pair = pair_connected();
	int fd = open_memfd();
	uint8_t *bytes = map_file(fd);
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	int readable = open(path, O_RDONLY | O_CLOEXEC);

	pattern_write(bytes, FILE_BYTES, 3);
	expect_refused(ibv_reg_dmabuf_mr(pair.near->pd, 0, FILE_BYTES, 0, readable, ALL_RIGHTS),
		       EINVAL);

	struct ibv_mr *mr = ibv_reg_dmabuf_mr(pair.near->pd, 0, FILE_BYTES, 0, readable,
					      IBV_ACCESS_REMOTE_READ);

	require(mr);
	expect_region(pair, mr, 3);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	require(!munmap(bytes, FILE_BYTES) && !close(readable) && !close(fd));
}

TEST(a_descriptor_that_cannot_be_reached_is_refused)
{
	struct ibv_pd *pd = end_open(THIS_PROCESS)->pd;
	int fd = open_memfd(), ends[2], device = open("/dev/null", O_RDWR | O_CLOEXEC);

	require(!pipe(ends) && !close(ends[1]));
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, ends[1], ALL_RIGHTS), EBADF);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, ends[0], ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, device, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 0, 0, fd, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 8, 8, 16, fd, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 8, FILE_BYTES, 8, fd, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, -UINT64_C(4096), 8192, 0, fd, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8192, -UINT64_C(4096), fd, ALL_RIGHTS), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, fd, BINDABLE), EINVAL);
	require(!close(fd) && !close(ends[0]) && !close(device));
}

COMMON_TEST(an_opaque_file_is_reached_only_by_descriptor)
{
	struct ibv_pd *pd = end_open(THIS_PROCESS)->pd;
	int fd = open_opaque();

	if (fd < 0)
		return;

	uint8_t *bytes = map_file(fd);

	expect_refused(ibv_reg_mr(pd, bytes, OPAQUE_BYTES, ALL_RIGHTS), EFAULT);
	require(!munmap(bytes, OPAQUE_BYTES) && !close(fd));
	exercise_files(open_opaque);
}

TEST(deregistering_lets_the_file_go)
{
	struct ibv_pd *pd = end_open(THIS_PROCESS)->pd;
	int fd = sized(memfd_create("region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, 0, FILE_BYTES, 0, fd, ALL_RIGHTS);

	/* The kernel refuses this seal while any process has a writable mapping. */
	require(mr && fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) && errno == EBUSY);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	expect_refused(ibv_reg_dmabuf_mr(pd, 0, 8, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	require(!fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) && !close(fd));
}
