// SPDX-License-Identifier: MIT
#include "lib/heap/fit.h"

#define NR_BINS (FIT_LEVELS * FIT_SUBS)
/* How many candidates fit_find() compares. It bounds the time of a search. */
#define CANDIDATES 4

static unsigned int bin_of(size_t size)
{
	size_t steps = size / EXTENT_STEP;
	unsigned int shift = ilog2(steps | FIT_SUBS) - FIT_SUB_SHIFT;

	return (shift << FIT_SUB_SHIFT) + (steps >> shift);
}

static struct extent *or_sink(struct fit *fit, struct extent *extent)
{
	return (struct extent *)((uintptr_t)extent | ((uintptr_t)&fit->sink & -(uintptr_t)!extent));
}

/* Whether a bin is empty cannot be predicted, so these two have no branch. */
void fit_insert(struct fit *fit, struct extent *extent)
{
	unsigned int bin = bin_of(extent->size);
	struct extent *first = fit->bins[bin];

	store_release(&extent->bin_link, &fit->bins[bin]);
	extent->bin_next = first;
	store_release(&or_sink(fit, first)->bin_link, &extent->bin_next);
	fit->bins[bin] = extent;
	fit->subs[bin / FIT_SUBS] |= 1ULL << bin % FIT_SUBS;
	fit->levels |= 1ULL << bin / FIT_SUBS;
}

void fit_remove(struct fit *fit, struct extent *extent)
{
	unsigned int bin = bin_of(extent->size);

	*extent->bin_link = extent->bin_next;
	store_release(&or_sink(fit, extent->bin_next)->bin_link, extent->bin_link);
	fit->subs[bin / FIT_SUBS] &= ~((uint64_t)!fit->bins[bin] << bin % FIT_SUBS);
	fit->levels &= ~((uint64_t)!fit->subs[bin / FIT_SUBS] << bin / FIT_SUBS);
}

/* The head of the first bin from @bin up that has one. */
static inline struct extent *first_from(const struct fit *fit, unsigned int bin)
{
	unsigned int level = bin / FIT_SUBS;
	uint64_t subs, levels;

	if (bin >= NR_BINS)
		return NULL;
	subs = fit->subs[level] & (~0ULL << bin % FIT_SUBS);
	if (!subs) {
		levels = fit->levels & (~1ULL << level);
		if (!levels)
			return NULL;
		level = __builtin_ctzll(levels);
		subs = fit->subs[level];
	}
	return fit->bins[level * FIT_SUBS + __builtin_ctzll(subs)];
}

/* The head of the last bin below @bin that has one. */
static struct extent *last_below(const struct fit *fit, unsigned int bin)
{
	unsigned int level = bin / FIT_SUBS;
	uint64_t subs = bin < NR_BINS ? fit->subs[level] & ~(~0ULL << bin % FIT_SUBS) : 0;
	uint64_t levels = fit->levels & ~(~0ULL << level);

	if (!subs) {
		if (!levels)
			return NULL;
		level = ilog2(levels);
		subs = fit->subs[level];
	}
	return fit->bins[level * FIT_SUBS + ilog2(subs)];
}

struct extent *fit_first(const struct fit *fit, size_t size)
{
	return first_from(fit, bin_of(size));
}

struct extent *fit_larger(const struct fit *fit, const struct extent *extent)
{
	return extent->bin_next ? extent->bin_next : first_from(fit, bin_of(extent->size) + 1);
}

struct extent *fit_last(const struct fit *fit)
{
	return last_below(fit, NR_BINS);
}

struct extent *fit_smaller(const struct fit *fit, const struct extent *extent)
{
	return extent->bin_next ? extent->bin_next : last_below(fit, bin_of(extent->size));
}

struct extent *fit_find(const struct fit *fit, size_t size, size_t align)
{
	struct extent *extent = fit_first(fit, size);

	/*
	 * Plain TLSF skips the request's own bin, where not all fit. Programs
	 * repeat their sizes, though, so an exact fit is often waiting there.
	 */
	for (int i = 0; extent && i < CANDIDATES; i++) {
		if (extent_fits(extent, size, align))
			return extent;
		extent = fit_larger(fit, extent);
	}
	return first_from(fit, bin_of(size + align - EXTENT_STEP) + 1);
}
