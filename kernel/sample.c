// SPDX-License-Identifier: GPL-2.0-only
/*
 * Has workers take the SHA-256 of each chunk of some pages, and checks their digests against the
 * kernel's own. It loads only if all match.
 *
 *	insmod softib_offload_sample.ko hosts=192.0.2.1,192.0.2.3 mib=64
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <crypto/sha2.h>
#include <linux/inet.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <softib/offload_pages.h>

#define MAX_HOSTS 8

static char *hosts[MAX_HOSTS], *ports[MAX_HOSTS];
static unsigned int nr_hosts;
static unsigned short mib = 4;
module_param_array(hosts, charp, &nr_hosts, 0);
MODULE_PARM_DESC(hosts, "the workers' addresses");
module_param_array(ports, charp, NULL, 0);
MODULE_PARM_DESC(ports, "their ports, if not 18600");
module_param(mib, ushort, 0);
MODULE_PARM_DESC(mib, "the size of the input, in MiB");

static struct sib_pages_worker workers[MAX_HOSTS];

/* The workers' sha256 gives a line of hexadecimal. */
static int check_digest(void *input, unsigned long index, const void *data, size_t size)
{
	u8 digest[SHA256_DIGEST_SIZE];
	char line[2 * SHA256_DIGEST_SIZE + 1];

	sha256(input + index * SIB_PAGES_CHUNK, SIB_PAGES_CHUNK, digest);
	*bin2hex(line, digest, sizeof(digest)) = '\n';
	return size == sizeof(line) && !memcmp(data, line, size) ? 0 : -EBADMSG;
}

static int offload(u64 *input, struct page **pages, size_t size)
{
	const struct sib_pages_job job = { .function = "sha256",
					   .pages = pages,
					   .size = size,
					   .workers = workers,
					   .nr_workers = nr_hosts,
					   .result = check_digest,
					   .context = input };
	int err;

	for (size_t i = 0; i < size / sizeof(*input); i++)
		input[i] = i;
	for (size_t i = 0; i < size / PAGE_SIZE; i++)
		pages[i] = vmalloc_to_page((void *)input + i * PAGE_SIZE);

	err = sib_offload_pages(&job);
	for (unsigned int i = 0; i < nr_hosts; i++)
		pr_info("%s: %lu chunks%s%s\n", hosts[i], workers[i].chunks,
			workers[i].status ? "; " : "", workers[i].cause);
	if (!err)
		pr_info("the digests of %u MiB match\n", mib);
	return err;
}

static int __init sample_init(void)
{
	size_t size = size_mul(mib, SZ_1M);
	struct page **pages = kvmalloc_array(size / PAGE_SIZE, sizeof(struct page *), GFP_KERNEL);
	u64 *input = size ? vmalloc(size) : NULL;
	int err = !size ? -EINVAL : pages && input ? 0 : -ENOMEM;

	for (unsigned int i = 0; !err && i < nr_hosts; i++)
		err = inet_pton_with_scope(&init_net, AF_UNSPEC, hosts[i], ports[i],
					   &workers[i].address);
	if (!err)
		err = offload(input, pages, size);
	vfree(input);
	kvfree(pages);
	return err;
}
module_init(sample_init);

static void __exit sample_exit(void)
{
}
module_exit(sample_exit);

MODULE_DESCRIPTION("A sample of page offload");
MODULE_LICENSE("GPL");
