// SPDX-License-Identifier: MIT
/*
 * The picture of "berth topo": each NUMA node with the GPUs near it, and below
 * them a matrix of links. Lines between 64 GPUs would hide each other.
 */
#include <string.h>

#include "tools/machine.h"
#include "tools/svg.h"

#define MARGIN 24
#define TOP 50
#define TILE_WIDTH 108
#define TILE_HEIGHT 60
#define TILE_TEXT_MAX 15
#define GAP 8
#define STEM 28 /* between a NUMA node and its GPUs */
#define AXIS 58 /* for the matrix's names */
#define CELL_MIN 17
#define CELL_MAX 34
#define WIDTH_MIN 740
#define OPACITY_MIN 0.3
#define COPY_ONLY_MARK TIMES_SIGN

static const struct {
	const char *fill, *name;
} link_styles[] = {
	[BERTH_LINK_NONE] = { "#f3f4f6", "no link" },
	[BERTH_LINK_LOCAL] = { "#b6bec8", "own memory" },
	[BERTH_LINK_CPU] = { "#8fbdee", "between CPUs" },
	[BERTH_LINK_PCIE] = { "#f7c894", "PCIe" },
	[BERTH_LINK_XGMI] = { "#7fcfb4", "XGMI" },
	[BERTH_LINK_PEER] = { "#cdb4ee", "GPU peer" },
};

struct page {
	const struct machine_view *machine;
	FILE *out; /* NULL while measuring */
	size_t width, cell;
	size_t y; /* where the next part goes */
	/* For each type of link: the range of its known weights, and whether it occurs. */
	uint64_t lightest[ARRAY_SIZE(link_styles)], heaviest[ARRAY_SIZE(link_styles)];
	bool occurs[ARRAY_SIZE(link_styles)];
	bool any_copy_only;
};

static struct label tile_detail(const struct machine_view *machine, size_t index)
{
	const struct berth_node_info *node = &machine->nodes[index];
	size_t hive = machine_hive(machine, index);

	if (!is_cpu(node) && hive)
		return format_label("%.9s, hive %zu", node->target ? node->target : "GPU", hive);
	if (!is_cpu(node))
		return format_label("%.*s", TILE_TEXT_MAX, node->target ? node->target : "GPU");
	if (!node->cpus || !*node->cpus)
		return format_label("%s", node->cpus ? "no CPUs" : "");
	if (strlen(node->cpus) > TILE_TEXT_MAX - 5)
		return format_label("%.*s%s", TILE_TEXT_MAX - 1, node->cpus,
				    strlen(node->cpus) < TILE_TEXT_MAX ? "" : "...");
	return format_label("CPUs %s", node->cpus);
}

static void draw_tile(const struct page *page, size_t index, size_t x, size_t y)
{
	const struct berth_node_info *node = &page->machine->nodes[index];
	const char *more = is_cpu(node) ? node->cpus : node->pci;
	char tooltip[KiB];

	if (!page->out)
		return;
	snprintf(tooltip, sizeof(tooltip), "%s %s %s", node_label(node->node).s,
		 node->product ? node->product : "", more ? more : "");
	svg_rect(page->out, x, y, TILE_WIDTH, TILE_HEIGHT,
		 is_cpu(node) ? SVG_PALE_BLUE : SVG_PALE_ORANGE,
		 is_cpu(node) ? SVG_BLUE : SVG_ORANGE, tooltip);
	svg_text(page->out, x + 8, y + 19, SVG_BOLD, node_label(node->node).s);
	svg_text(page->out, x + 8, y + 36, SVG_SMALL,
		 node->memory_bytes ? size_label(node->memory_bytes).s : "no memory");
	svg_text(page->out, x + 8, y + 51, SVG_SMALL, tile_detail(page->machine, index).s);
}

static size_t count_gpus_near(const struct machine_view *machine, int near)
{
	size_t count = 0;

	for (size_t i = 0; i < machine->count; i++)
		count += !is_cpu(&machine->nodes[i]) && machine->nodes[i].near == near;
	return count;
}

/* A multiple of four where it can be, as GPUs and partitions come. */
static size_t columns_from(const struct page *page, size_t left)
{
	size_t fit = (page->width - MARGIN - left + GAP) / (TILE_WIDTH + GAP);

	return max_size(fit < 4 ? fit : align_down(fit, 4), 1);
}

/* The GPUs whose nearest node is @near, in a frame to the right of where that node goes. */
static void draw_gpus(struct page *page, int near)
{
	const struct machine_view *machine = page->machine;
	size_t left = MARGIN + TILE_WIDTH + STEM, columns = columns_from(page, left + 2 * GAP);
	size_t count = count_gpus_near(machine, near), placed = 0;
	size_t height = (count + columns - 1) / columns * (TILE_HEIGHT + GAP) + GAP;
	size_t middle = page->y + GAP + TILE_HEIGHT / 2;

	if (page->out) {
		svg_rect(page->out, left, page->y,
			 min_size(count, columns) * (TILE_WIDTH + GAP) + GAP, height, "none",
			 SVG_GREY, NULL);
		if (near)
			svg_line(page->out, left - STEM, middle, left, middle, SVG_GREY, 2);
		else
			svg_text(page->out, MARGIN, middle + 4, SVG_MUTED, "no nearest node");
	}
	for (size_t i = 0; i < machine->count; i++) {
		if (is_cpu(&machine->nodes[i]) || machine->nodes[i].near != near)
			continue;
		draw_tile(page, i, left + GAP + placed % columns * (TILE_WIDTH + GAP),
			  page->y + GAP + placed / columns * (TILE_HEIGHT + GAP));
		placed++;
	}
	page->y += height + GAP;
}

static void draw_nodes(struct page *page)
{
	const struct machine_view *machine = page->machine;
	size_t columns = columns_from(page, MARGIN), alone = 0;

	page->y = TOP;
	for (size_t i = 0; i < machine->count; i++) {
		if (!is_cpu(&machine->nodes[i]) ||
		    !count_gpus_near(machine, machine->nodes[i].node))
			continue;
		draw_tile(page, i, MARGIN, page->y + GAP);
		draw_gpus(page, machine->nodes[i].node);
	}
	if (count_gpus_near(machine, 0))
		draw_gpus(page, 0);
	for (size_t i = 0; i < machine->count; i++) {
		if (!is_cpu(&machine->nodes[i]) || count_gpus_near(machine, machine->nodes[i].node))
			continue;
		draw_tile(page, i, MARGIN + alone % columns * (TILE_WIDTH + GAP),
			  page->y + alone / columns * (TILE_HEIGHT + GAP));
		alone++;
	}
	page->y += (alone + columns - 1) / columns * (TILE_HEIGHT + GAP);
}

static bool is_copy_only(struct berth_link_info link)
{
	return link.type != BERTH_LINK_NONE && link.reach == BERTH_REACH_NEVER;
}

static void survey_links(struct page *page)
{
	for (size_t from = 0; from < page->machine->count; from++) {
		for (size_t to = 0; to < page->machine->count; to++) {
			struct berth_link_info link = machine_link(page->machine, from, to, 0);

			if (!page->occurs[link.type] || link.weight < page->lightest[link.type])
				page->lightest[link.type] = link.weight;
			if (link.weight != BERTH_UNKNOWN && link.weight > page->heaviest[link.type])
				page->heaviest[link.type] = link.weight;
			page->occurs[link.type] = true;
			page->any_copy_only |= is_copy_only(link);
		}
	}
}

/* From 1 for the nearest links of a type down to OPACITY_MIN for its farthest. */
static double opacity_of(const struct page *page, struct berth_link_info link)
{
	uint64_t least = page->lightest[link.type], most = page->heaviest[link.type];

	if (link.type == BERTH_LINK_LOCAL || link.weight == BERTH_UNKNOWN || least >= most)
		return 1;
	return 1 - (1 - OPACITY_MIN) * (double)(link.weight - least) / (double)(most - least);
}

static void draw_cell(const struct page *page, size_t from, size_t to, double x, double y)
{
	struct berth_link_info link = machine_link(page->machine, from, to, 0);
	double size = (double)page->cell, opacity = opacity_of(page, link);
	struct label mark = { "" };
	struct label tooltip = format_label("%s to %s: %s, reach %s",
					    node_label(page->machine->nodes[from].node).s,
					    node_label(page->machine->nodes[to].node).s,
					    link_name(link.type), reach_name(link.reach));

	if (opacity < 1)
		fprintf(page->out, "<g fill-opacity=\"%.2f\">", opacity);
	svg_rect(page->out, x, y, size - 1, size - 1, link_styles[link.type].fill, NULL, tooltip.s);
	fputs(opacity < 1 ? "</g>" : "", page->out);
	if (is_copy_only(link))
		mark = (struct label){ COPY_ONLY_MARK };
	else if (link.type != BERTH_LINK_NONE && link.weight && link.weight < 1000)
		mark = number_label(link.weight);
	if (*mark.s)
		svg_text(page->out, x + (size - 1) / 2, y + size / 2 + 3, "", mark.s);
}

static void draw_matrix(const struct page *page, size_t top)
{
	const struct machine_view *machine = page->machine;
	size_t left = MARGIN + AXIS, middle = page->cell / 2 + 3;

	for (size_t i = 0; i < machine->count; i++) {
		struct label name = node_label(machine->nodes[i].node);

		svg_text(page->out, left - 6, top + i * page->cell + middle, SVG_SMALL SVG_END,
			 name.s);
		fprintf(page->out, "<g transform=\"translate(%zu %zu) rotate(-90)\">",
			left + i * page->cell + middle, top - 6);
		svg_text(page->out, 0, 0, SVG_SMALL, name.s);
		fputs("</g>\n", page->out);
	}
	fprintf(page->out, "<g font-size=\"%d\"" SVG_MIDDLE ">\n", page->cell < 24 ? 9 : 12);
	for (size_t from = 0; from < machine->count; from++)
		for (size_t to = 0; to < machine->count; to++)
			draw_cell(page, from, to, left + to * page->cell, top + from * page->cell);
	fputs("</g>\n", page->out);
}

static void draw_links(struct page *page)
{
	size_t top = page->y + 70 + AXIS;
	double x = MARGIN;

	if (page->out) {
		svg_text(page->out, MARGIN, page->y + 24, SVG_BOLD, "Links");
		svg_text(
			page->out, MARGIN + 48, page->y + 24, SVG_MUTED,
			"from the row's node to the column's memory. Numbers are weights; paler is farther.");
		for (size_t type = 0; type < ARRAY_SIZE(link_styles); type++)
			if (page->occurs[type])
				x = svg_key(page->out, x, page->y + 50, link_styles[type].fill,
					    link_styles[type].name);
		if (page->any_copy_only)
			svg_text(page->out, x, page->y + 50, "", COPY_ONLY_MARK " copies only");
		draw_matrix(page, top);
	}
	page->y = top + page->machine->count * page->cell;
}

static void draw_page(struct page *page)
{
	draw_nodes(page);
	if (page->machine->count > 1)
		draw_links(page);
}

void topo_draw(const struct machine_view *machine, FILE *out)
{
	struct page page = { machine };
	size_t cpus = 0, gpus;
	char title[2 * KiB];

	for (size_t i = 0; i < machine->count; i++)
		cpus += is_cpu(&machine->nodes[i]);
	gpus = machine->count - cpus;
	snprintf(title, sizeof(title), "%s%s%zu NUMA node%s, %zu GPU%s",
		 machine->root ? machine->root : "", machine->root ? ": " : "", cpus, plural(cpus),
		 gpus, plural(gpus));
	page.cell = max_size(CELL_MIN, min_size(CELL_MAX, 1100 / (machine->count + 1)));
	page.width = max_size(WIDTH_MIN, 2 * MARGIN + AXIS + machine->count * page.cell);
	survey_links(&page);
	draw_page(&page);

	page.out = out;
	svg_begin(out, page.width, page.y + MARGIN, title);
	draw_page(&page);
	svg_end(out);
}
