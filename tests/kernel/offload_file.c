// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs the job that its parameters describe over a file, for test_guest_kernel.py. It writes:
 *
 *	result INDEX SIZE\nBYTES                     for each result
 *	worker STATUS CHUNKS TAKEN_BACK CAUSE\n      for each worker
 *	job STATUS\n
 */
#include <linux/fs.h>
#include <linux/inet.h>
#include <linux/kernel_read_file.h>
#include <linux/module.h>
#include <linux/pfn.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <softib/offload_pages.h>

#define MAX_WORKERS 4

static struct sib_pages_worker workers[MAX_WORKERS];
static struct sib_pages_job job = { .workers = workers };
static char *function, *input, *output, *hosts[MAX_WORKERS], *ports[MAX_WORKERS];
static unsigned long chunk_size, max_result;
static int verdict; /* on each result */

module_param(function, charp, 0);
module_param(input, charp, 0);
module_param(output, charp, 0);
module_param_array(hosts, charp, &job.nr_workers, 0);
module_param_array(ports, charp, NULL, 0);
module_param(chunk_size, ulong, 0);
module_param(max_result, ulong, 0);
module_param_named(timeout_ms, job.timeout_ms, uint, 0);
module_param_named(chunk_timeout_ms, job.chunk_timeout_ms, uint, 0);
module_param(verdict, int, 0);

static __printf(2, 3) void print(struct file *file, const char *format, ...)
{
	char line[400];
	va_list args;
	int length;

	va_start(args, format);
	length = vscnprintf(line, sizeof(line), format, args);
	va_end(args);
	kernel_write(file, line, length, &file->f_pos);
}

static int write_result(void *context, unsigned long index, const void *data, size_t size)
{
	struct file *file = context;

	print(file, "result %lu %zu\n", index, size);
	kernel_write(file, data, size, &file->f_pos);
	return verdict;
}

static int run(void *bytes, size_t size, struct file *file)
{
	struct page **pages = kvmalloc_array(PFN_UP(size), sizeof(struct page *), GFP_KERNEL);
	int status;

	if (!pages)
		return -ENOMEM;
	for (size_t i = 0; i < PFN_UP(size); i++)
		pages[i] = vmalloc_to_page(bytes + i * PAGE_SIZE);
	/* An address that does not parse is left for the call to refuse. */
	for (unsigned int i = 0; i < job.nr_workers; i++)
		inet_pton_with_scope(&init_net, AF_UNSPEC, hosts[i], ports[i], &workers[i].address);
	job.function = function;
	job.pages = pages;
	job.size = size;
	job.chunk_size = chunk_size;
	job.max_result = max_result;
	job.result = write_result;
	job.context = file;

	status = sib_offload_pages(&job);
	for (unsigned int i = 0; i < job.nr_workers; i++)
		print(file, "worker %d %lu %lu %s\n", workers[i].status, workers[i].chunks,
		      workers[i].chunks_taken_back, workers[i].cause);
	print(file, "job %d\n", status);
	kvfree(pages);
	return status == -EINTR ? status : 0;
}

static int __init offload_file_init(void)
{
	void *bytes = NULL;
	ssize_t size = kernel_read_file_from_path(input, 0, &bytes, INT_MAX, NULL, READING_UNKNOWN);
	struct file *file;
	int err;

	if (size < 0)
		return size;
	file = filp_open(output ?: "", O_WRONLY | O_CREAT | O_TRUNC, 0644);
	err = PTR_ERR_OR_ZERO(file);
	if (!err) {
		err = run(bytes, size, file);
		filp_close(file, NULL);
	}
	vfree(bytes);
	return err;
}
module_init(offload_file_init);

static void __exit offload_file_exit(void)
{
}
module_exit(offload_file_exit);

MODULE_DESCRIPTION("Tests page offload");
MODULE_LICENSE("GPL");
