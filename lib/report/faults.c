// SPDX-License-Identifier: MIT
/*
 * Explaining a fault in a pool's memory. The handler takes no lock and calls only what is
 * async-signal-safe. The records that it reads are never freed, so at worst they are stale.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "lib/base/fork.h"
#include "lib/pool/events.h"

#define X86_PAGE_FAULT 14

struct fault_line {
	char text[512];
	size_t length;
};

/* A GPU's mapping can give SIGBUS where host pages give SIGSEGV. */
static struct sigaction earlier_segv, earlier_bus;
static bool installed;

DEFINE_GLOBAL_LOCK(install_lock, RANK_LEAF);

/* Control characters in a pool's name must not reach the terminal. */
static void put_text(struct fault_line *line, const char *text, size_t most)
{
	for (; most && *text && line->length < sizeof(line->text) - 1; most--, text++)
		line->text[line->length++] =
			(unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text;
}

static void put(struct fault_line *line, const char *text)
{
	put_text(line, text, SIZE_MAX);
}

static void put_address(struct fault_line *line, uintptr_t addr)
{
	put(line, "0x");
	for (int shift = ilog2(addr | 1) / 4 * 4; shift >= 0; shift -= 4)
		put_text(line, &"0123456789abcdef"[addr >> shift & 15], 1);
}

static const char *cause_of(const struct pool *pool, const struct chunk *chunk, bool noted)
{
	if (load_relaxed(&pool->health) == POOL_FORKED)
		return "which stayed with the parent process";
	if (!chunk)
		return "where it is not committed; call berth_commit(), or Block.commit() in Python";
	switch (load_relaxed(&chunk->state)) {
	case CHUNK_SAVING:
		return "which is being evicted or moved; pin the pool before using it";
	case CHUNK_LOADING:
		return "which is being restored; pin the pool, or await these bytes";
	case CHUNK_PRESENT:
		break;
	default:
		return "which is evicted; pin or restore the pool before using it, in Python by pool.pinned() or pool.restore()";
	}
	if (!chunk_on_host(chunk))
		return "which is resident in a GPU's memory; use berth_copy() or berth_make_resident(), or Block.read() in Python";
	if (noted && chunk->protected)
		return "which is resident, in a sealed block; call berth_unseal() before writing, or pool.unseal() in Python";
	return "which is resident, but does not allow this access";
}

static void explain(uintptr_t addr)
{
	const struct chunk *chunk = index_chunk(addr);
	struct fault_line line = { .length = 0 };
	struct block block = { 0 };
	const struct pool *pool;

	if (block_find((void *)addr, &block))
		pool = block.pool;
	else
		pool = chunk ? load_relaxed(&chunk->pool) : NULL;
	if (!pool)
		return;
	put(&line, "berth: fault at ");
	put_address(&line, addr);
	put(&line, " in pool \"");
	put_text(&line, pool->name, POOL_NAME_MAX);
	put(&line, "\", ");
	put(&line, cause_of(pool, chunk, block.noted));
	line.text[line.length++] = '\n';
	while (write(STDERR_FILENO, line.text, line.length) < 0 && errno == EINTR)
		;
}

/*
 * A later handler, such as Python's faulthandler, passes a fault on by raise(), which loses
 * si_addr. The kernel still puts the thread's last faulting address in the context.
 */
static uintptr_t fault_address(const siginfo_t *info, const ucontext_t *context __maybe_unused)
{
	if (info->si_code != SI_TKILL)
		return info->si_code > 0 ? (uintptr_t)info->si_addr : 0;
#if defined(__x86_64__)
	if (context->uc_mcontext.gregs[REG_TRAPNO] == X86_PAGE_FAULT)
		return context->uc_mcontext.gregs[REG_CR2];
#elif defined(__aarch64__)
	return context->uc_mcontext.fault_address;
#endif
	return 0;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	const struct sigaction *earlier = number == SIGSEGV ? &earlier_segv : &earlier_bus;
	bool sent = info->si_code <= 0;
	int saved_errno = errno;

	explain(fault_address(info, context));
	errno = saved_errno;
	if (earlier->sa_handler == SIG_IGN && sent)
		return;
	if (earlier->sa_handler == SIG_DFL || earlier->sa_handler == SIG_IGN) {
		/* A real fault happens again on return, so a core dump shows the true place. */
		signal(number, SIG_DFL);
		if (sent)
			raise(number);
		return;
	}
	if (earlier->sa_flags & SA_RESETHAND)
		signal(number, SIG_DFL);
	if (earlier->sa_flags & SA_SIGINFO)
		earlier->sa_sigaction(number, info, context);
	else
		earlier->sa_handler(number);
}

/* The earlier handler is called from this one, and so gets the mask and flags that it asked for. */
static void take_over(int number, struct sigaction *earlier)
{
	struct sigaction action = { .sa_sigaction = on_fault };

	sigaction(number, NULL, earlier);
	action.sa_mask = earlier->sa_mask;
	action.sa_flags = SA_SIGINFO | SA_ONSTACK | (earlier->sa_flags & (SA_NODEFER | SA_RESTART));
	sigaction(number, &action, NULL);
}

int berth_explain_faults(void)
{
	pthread_mutex_lock(&install_lock);
	if (!installed) {
		take_over(SIGSEGV, &earlier_segv);
		take_over(SIGBUS, &earlier_bus);
	}
	installed = true;
	pthread_mutex_unlock(&install_lock);
	return 0;
}

static int explain_if_asked(void)
{
	const char *setting = secure_getenv("BERTH_EXPLAIN_FAULTS");

	return setting && *setting && strcmp(setting, "0") ? berth_explain_faults() : 0;
}

DEFINE_POOL_EVENTS(attach_faults, .prepare_create = explain_if_asked);
