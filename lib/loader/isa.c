// SPDX-License-Identifier: MIT
/* AMD GPU target names, and which GPUs run code built for them. */
#include <string.h>

#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/driver/topology.h"
#include "lib/loader/loader.h"

#define TRIPLE "amdgcn-amd-amdhsa--"

#define XNACK (1U << 0)
#define SRAMECC (1U << 1)

/* Processors with the same features, and the generic target whose code they run. */
struct family {
	const char *names; /* separated by spaces */
	unsigned int features;
	const char *generic;
};

static const struct family families[] = {
	{ "gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx802 gfx803 gfx805", 0, NULL },
	{ "gfx801 gfx810", XNACK, NULL },
	{ "gfx9-generic gfx900 gfx902 gfx904 gfx909 gfx90c", XNACK, "gfx9-generic" },
	{ "gfx906", XNACK | SRAMECC, "gfx9-generic" },
	{ "gfx908 gfx90a", XNACK | SRAMECC, NULL },
	{ "gfx9-4-generic gfx940 gfx941 gfx942 gfx950", XNACK | SRAMECC, "gfx9-4-generic" },
	{ "gfx10-1-generic gfx1010 gfx1011 gfx1012 gfx1013", XNACK, "gfx10-1-generic" },
	{ "gfx10-3-generic gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036", 0,
	  "gfx10-3-generic" },
	{ "gfx11-generic gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153", 0,
	  "gfx11-generic" },
	{ "gfx12-generic gfx1200 gfx1201", 0, "gfx12-generic" },
};

static bool has_word(const char *words, const char *word, size_t length)
{
	while (*words) {
		size_t n = strcspn(words, " ");

		if (n == length && !memcmp(words, word, n))
			return true;
		words += n + (words[n] == ' ');
	}
	return false;
}

static const struct family *family_of(const char *processor, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		if (has_word(families[i].names, processor, length))
			return &families[i];
	return NULL;
}

/* @text holds @length bytes, such as "xnack-". */
static int parse_feature(const char *text, size_t length, struct berth_isa *isa)
{
	enum berth_isa_feature *feature;

	if (has_word("xnack+ xnack-", text, length))
		feature = &isa->xnack;
	else if (has_word("sramecc+ sramecc-", text, length))
		feature = &isa->sramecc;
	else
		return fail(-EINVAL,
			    "\"%.*s\" is not a feature; write sramecc or xnack, then + or -",
			    (int)min_size(length, 32), text);

	if (*feature == BERTH_ISA_ABSENT)
		return fail(-EINVAL, "%s has no %.*s; leave it out", isa->processor,
			    (int)length - 1, text);
	if (*feature != BERTH_ISA_ANY)
		return fail(-EINVAL, "%.*s is given twice; keep one", (int)length - 1, text);
	*feature = text[length - 1] == '+' ? BERTH_ISA_ON : BERTH_ISA_OFF;
	return 0;
}

static int parse_name(const char *name, struct berth_isa *isa)
{
	const struct family *family;
	size_t length;
	int ret = 0;

	if (strncmp(name, TRIPLE, strlen(TRIPLE)))
		return fail(-EINVAL, "the triple is wrong; write it as in " TRIPLE "gfx90a:xnack-");
	name += strlen(TRIPLE);
	length = strcspn(name, ":");
	family = family_of(name, length);
	if (!family)
		return fail(-EINVAL, "unknown processor \"%.*s\"; check it, or upgrade Berth",
			    (int)min_size(length, 32), name);

	memcpy(isa->processor, name, length);
	if (family->generic && !strcmp(family->generic, isa->processor))
		isa->flags = BERTH_ISA_GENERIC;
	isa->sramecc = family->features & SRAMECC ? BERTH_ISA_ANY : BERTH_ISA_ABSENT;
	isa->xnack = family->features & XNACK ? BERTH_ISA_ANY : BERTH_ISA_ABSENT;

	for (name += length; *name && !ret; name += length) {
		length = strcspn(++name, ":");
		ret = parse_feature(name, length, isa);
	}
	return ret;
}

DEFINE_CALL(berth_isa_parse, const char *, name, struct berth_isa *, isa)
{
	struct berth_isa parsed = { 0 };
	int ret;

	if (!name)
		return fail(-EINVAL, "the ISA's name is NULL; pass one such as " TRIPLE "gfx90a");
	ret = parse_name(name, &parsed);
	if (ret)
		return fail_in(ret, "ISA \"%.80s\"", name);
	return sized_out(isa, &parsed);
}

static bool runs_on(const char *processor, const char *target)
{
	const struct family *family = family_of(target, strlen(target));

	return !strcmp(processor, target) ||
	       (family && family->generic && !strcmp(processor, family->generic));
}

static int check_feature(const char *name, enum berth_isa_feature wanted, int node, bool on)
{
	if (wanted != (on ? BERTH_ISA_OFF : BERTH_ISA_ON))
		return 0;
	return fail(-ENOEXEC, "the code needs %s%c, but %s has %s%c; build it for that or for both",
		    name, on ? '-' : '+', node_text(node).s, name, on ? '+' : '-');
}

static int check_node(const struct berth_isa *isa, const struct berth_node_info *info)
{
	int ret;

	if (!info->target || !runs_on(isa->processor, info->target))
		return fail(-ENOEXEC, "the code is for %s, but %s is %s; load code built for it",
			    isa->processor, node_text(info->node).s,
			    info->target ? info->target : "not a known GPU");
	ret = check_feature("sramecc", isa->sramecc, info->node, info->flags & BERTH_NODE_SRAMECC);
	if (ret)
		return ret;
	return check_feature("xnack", isa->xnack, info->node, info->flags & BERTH_NODE_XNACK);
}

DEFINE_CALL(berth_isa_supported, const struct berth_isa *, isa, int, node)
{
	struct topology *topology;
	struct berth_node_info info;
	struct berth_isa ours;
	int ret;

	ret = sized_in(&ours, isa);
	if (ret)
		return ret;
	if (!family_of(ours.processor, strnlen(ours.processor, sizeof(ours.processor))) ||
	    (ours.flags & ~BERTH_ISA_GENERIC) || (unsigned int)ours.sramecc > BERTH_ISA_ON ||
	    (unsigned int)ours.xnack > BERTH_ISA_ON)
		return fail(-EINVAL, "isa is not a known ISA; fill it in with berth_isa_parse()");

	ret = loader_describe_node(node, &topology, &info);
	if (ret)
		return ret;
	ret = check_node(&ours, &info);
	topology_free(topology);
	return ret;
}
