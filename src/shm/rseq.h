/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The instructions behind shm/guard.h. Each function is one try at one step.
 *
 * Every sequence has a record in the section "softib_sequences". Its first 32 bytes are the
 * kernel's struct rseq_cs, and the next word is where the sequence goes on after a fault.
 */
#ifndef SOFTIB_SHM_RSEQ_H
#define SOFTIB_SHM_RSEQ_H

#include <string.h>

#include "base/util.h"

struct guard {
	_Atomic uint64_t *word;
	uint64_t value;
	/* From the thread pointer to rseq.rseq_cs, or to a word that the kernel never reads. */
	ptrdiff_t descriptor_at;
	unsigned restarts;
};

enum step {
	STEP_DONE = 0,
	STEP_RESTARTED = 1, /* the kernel has interrupted it; only inside these two headers */
	STEP_CANCELLED = 2,
	STEP_FAULTED = 3,
};

struct sequence {
	_Alignas(32) uint64_t version_and_flags;
	uintptr_t start, length, on_restart, on_fault;
};

/* What is left of a copy. */
struct stretch {
	char *to;
	const char *from;
	size_t length;
};

#ifdef __x86_64__

#define HAVE_SEQUENCES 1

/* The kernel sends a thread that it interrupts between 1 and 2 to 4, behind glibc's signature. */
#define SEQUENCE(steps)                              \
	".pushsection softib_sequences, \"aw\"\n"    \
	".balign 32\n"                               \
	"3: .quad 0, 1f, 2f - 1f, 4f, 6f, 0, 0, 0\n" \
	".popsection\n"                              \
	"leaq 3b(%%rip), %%rax\n"                    \
	"movq %%rax, %%fs:(%[descriptor_at])\n"      \
	"1: cmpq %[expected], (%[word])\n"           \
	"jne 5f\n" steps "\n"                        \
	"2: xorl %%eax, %%eax\n"                     \
	"7:\n"                                       \
	".pushsection .text.softib_exits, \"ax\"\n"  \
	".byte 0x0f, 0xb9, 0x3d\n"                   \
	".long 0x53053053\n"                         \
	"4: movl $1, %%eax; jmp 7b\n"                \
	"5: movl $2, %%eax; jmp 7b\n"                \
	"6: movl $3, %%eax; jmp 7b\n"                \
	".popsection\n"

#define GUARD_OPERANDS(guard)                                                   \
	[descriptor_at] "r"((guard)->descriptor_at), [word] "r"((guard)->word), \
		[expected] "r"((guard)->value)

#define STORE_SEQUENCE(instruction)                                                \
	__asm__ volatile(SEQUENCE(instruction ", (%[to])")                         \
			 : "=&a"(step)                                             \
			 : GUARD_OPERANDS(guard), [to] "r"(to), [value] "r"(value) \
			 : "cc", "memory")

/* @size is 2, 4 or 8. */
static inline enum step sequence_store(void *to, uint64_t value, size_t size,
				       const struct guard *guard)
{
	unsigned step;

	if (size == sizeof(uint64_t))
		STORE_SEQUENCE("movq %q[value]");
	else if (size == sizeof(uint32_t))
		STORE_SEQUENCE("movl %k[value]");
	else
		STORE_SEQUENCE("movw %w[value]");
	return step;
}

/* @length is 8 to 16. */
static inline enum step sequence_copy_words(void *to, const void *from, size_t length,
					    const struct guard *guard)
{
	unsigned step;

	__asm__ volatile(
		SEQUENCE("movq (%[from]), %%rax\n"
			 "movq %%rax, (%[to])\n"
			 "movq -8(%[from], %[length]), %%rax\n"
			 "movq %%rax, -8(%[to], %[length])")
		: "=&a"(step)
		: GUARD_OPERANDS(guard), [to] "r"(to), [from] "r"(from), [length] "r"(length)
		: "cc", "memory");
	return step;
}

/* It keeps its progress in @left, so starting again repeats nothing. */
static inline enum step sequence_copy(struct stretch *left, const struct guard *guard)
{
	unsigned step;

	__asm__ volatile(SEQUENCE("rep movsb")
			 : "=&a"(step), "+&D"(left->to), "+&S"(left->from), "+&c"(left->length)
			 : GUARD_OPERANDS(guard)
			 : "cc", "memory");
	return step;
}

#define HAVE_STREAMING 1

/*
 * As sequence_copy(), but past the caches, and for whole cache lines at @left->to. Starting again
 * may repeat the stores to one line.
 */
static inline enum step sequence_stream(struct stretch *left, const struct guard *guard)
{
	char *to = left->to + left->length;
	const char *from = left->from + left->length;
	ptrdiff_t at = -(ptrdiff_t)left->length;
	unsigned step;

	__asm__ volatile(SEQUENCE("8: movdqu (%[from], %[at]), %%xmm0\n"
				  "movdqu 16(%[from], %[at]), %%xmm1\n"
				  "movdqu 32(%[from], %[at]), %%xmm2\n"
				  "movdqu 48(%[from], %[at]), %%xmm3\n"
				  "movntdq %%xmm0, (%[to], %[at])\n"
				  "movntdq %%xmm1, 16(%[to], %[at])\n"
				  "movntdq %%xmm2, 32(%[to], %[at])\n"
				  "movntdq %%xmm3, 48(%[to], %[at])\n"
				  "addq $64, %[at]\n"
				  "jnz 8b") "sfence"
			 : "=&a"(step), [at] "+&r"(at)
			 : GUARD_OPERANDS(guard), [to] "r"(to), [from] "r"(from)
			 : "xmm0", "xmm1", "xmm2", "xmm3", "cc", "memory");
	*left = (struct stretch){ to + at, from + at, -at };
	return at ? step : STEP_DONE;
}

static inline char *thread_pointer(void)
{
	char *pointer;

	__asm__("movq %%fs:0, %0" : "=r"(pointer));
	return pointer;
}

#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])

#elif defined(__aarch64__)

#define HAVE_SEQUENCES 1

static inline char *thread_pointer(void)
{
	return __builtin_thread_pointer();
}

/*
 * The labels are those of x86-64. The exits are in line, as a conditional branch reaches only
 * 1 MiB. The load of the word needs no order of its own: the branch keeps the stores behind it, and
 * a thread that was stopped comes back through the scheduler's barrier.
 */
#define SEQUENCE(steps)                              \
	".pushsection softib_sequences, \"aw\"\n"    \
	".balign 32\n"                               \
	"3: .quad 0, 1f, 2f - 1f, 4f, 6f, 0, 0, 0\n" \
	".popsection\n"                              \
	"adrp %x[step], 3b\n"                        \
	"add %x[step], %x[step], :lo12:3b\n"         \
	"str %x[step], [%[descriptor]]\n"            \
	"1: ldr %x[step], [%[word]]\n"               \
	"cmp %x[step], %[expected]\n"                \
	"b.ne 5f\n" steps "\n"                       \
	"2: mov %w[step], #0; b 7f\n"                \
	".inst 0xd428bc00\n"                         \
	"4: mov %w[step], #1; b 7f\n"                \
	"5: mov %w[step], #2; b 7f\n"                \
	"6: mov %w[step], #3\n"                      \
	"7:\n"

#define GUARD_OPERANDS(guard)                                                                   \
	[descriptor] "r"(thread_pointer() + (guard)->descriptor_at), [word] "r"((guard)->word), \
		[expected] "r"((guard)->value)

#define STORE_SEQUENCE(instruction)                                                \
	__asm__ volatile(SEQUENCE(instruction ", [%[to]]")                         \
			 : [step] "=&r"(step)                                      \
			 : GUARD_OPERANDS(guard), [to] "r"(to), [value] "r"(value) \
			 : "cc", "memory")

/* @size is 2, 4 or 8, and @to is a multiple of it. */
static inline enum step sequence_store(void *to, uint64_t value, size_t size,
				       const struct guard *guard)
{
	unsigned step;

	if (size == sizeof(uint64_t))
		STORE_SEQUENCE("stlr %x[value]");
	else if (size == sizeof(uint32_t))
		STORE_SEQUENCE("stlr %w[value]");
	else
		STORE_SEQUENCE("stlrh %w[value]");
	return step;
}

/* @length is 8 to 16. */
static inline enum step sequence_copy_words(void *to, const void *from, size_t length,
					    const struct guard *guard)
{
	unsigned step;

	__asm__ volatile(
		SEQUENCE("ldr %x[step], [%[from]]\n"
			 "str %x[step], [%[to]]\n"
			 "ldr %x[step], [%[from], %[last]]\n"
			 "str %x[step], [%[to], %[last]]")
		: [step] "=&r"(step)
		: GUARD_OPERANDS(guard), [to] "r"(to), [from] "r"(from), [last] "r"(length - 8)
		: "cc", "memory");
	return step;
}

/* clang-format off */
/* Copies 1 << @bit bytes if the length has that bit. */
#define COPY_IF_BIT(bit, load, store)           \
	"tbz %[length], #" #bit ", 9f\n"        \
	load ", [%[from]], #(1 << " #bit ")\n"  \
	store ", [%[to]], #(1 << " #bit ")\n"   \
	"9:\n"

/* Subtracting 64 leaves the low bits of the length as they are. */
#define COPY_STEPS                                  \
	"b 9f\n"                                    \
	"8: ldp q2, q3, [%[from], #32]\n"           \
	"ldp q0, q1, [%[from]], #64\n"              \
	"stp q0, q1, [%[to]], #32\n"                \
	"stp q2, q3, [%[to]], #32\n"                \
	"9: subs %[length], %[length], #64\n"       \
	"b.hs 8b\n"                                 \
	COPY_IF_BIT(5, "ldp q0, q1", "stp q0, q1")  \
	COPY_IF_BIT(4, "ldr q0", "str q0")          \
	COPY_IF_BIT(3, "ldr d0", "str d0")          \
	COPY_IF_BIT(2, "ldr s0", "str s0")          \
	COPY_IF_BIT(1, "ldr h0", "str h0")          \
	COPY_IF_BIT(0, "ldr b0", "str b0")
/* clang-format on */

/*
 * It keeps its progress in @left, so starting again repeats no store that was completed. Each store
 * advances "to" in the same instruction, so that register is exact wherever the thread is
 * interrupted. A store that faults on its second page is made again whole, as in any arm64 code.
 */
static inline enum step sequence_copy(struct stretch *left, const struct guard *guard)
{
	struct stretch at = *left;
	unsigned step;

	__asm__ volatile(SEQUENCE(COPY_STEPS)
			 : [step] "=&r"(step), [to] "+&r"(at.to), [from] "+&r"(at.from),
			   [length] "+&r"(at.length)
			 : GUARD_OPERANDS(guard)
			 : "v0", "v1", "v2", "v3", "cc", "memory");

	size_t copied = at.to - left->to;

	*left = (struct stretch){ at.to, left->from + copied, left->length - copied };
	/* The last store need not be the last instruction, but nothing can undo it. */
	return copied && !left->length ? STEP_DONE : step;
}

#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)

#else

#define HAVE_SEQUENCES 0

static inline enum step sequence_store(void *to, uint64_t value, size_t size,
				       const struct guard *guard)
{
	if (load_relaxed(guard->word) != guard->value)
		return STEP_CANCELLED;
	if (size == sizeof(uint64_t))
		__atomic_store_n((uint64_t *)to, value, __ATOMIC_RELEASE);
	else if (size == sizeof(uint32_t))
		__atomic_store_n((uint32_t *)to, value, __ATOMIC_RELEASE);
	else
		__atomic_store_n((uint16_t *)to, value, __ATOMIC_RELEASE);
	return STEP_DONE;
}

static inline enum step sequence_copy_words(void *to, const void *from, size_t length,
					    const struct guard *guard)
{
	if (load_relaxed(guard->word) != guard->value)
		return STEP_CANCELLED;
	memcpy(to, from, length);
	return STEP_DONE;
}

static inline enum step sequence_copy(struct stretch *left, const struct guard *guard)
{
	return sequence_copy_words(left->to, left->from, left->length, guard);
}

#endif

#endif
