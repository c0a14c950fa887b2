// SPDX-License-Identifier: MIT
#include "tools/plot.h"
#include "tools/svg.h"
#include "tools/text.h"

#define WIDTH 900
#define HEIGHT 380
#define LEFT 84
#define RIGHT (WIDTH - 36)
#define TOP 82
#define BOTTOM (HEIGHT - 52)

static void merge(struct plot_step *into, const struct plot_step *step)
{
	into->live = max_size(into->live, step->live);
	into->held = max_size(into->held, step->held);
	if (step->evicted && (!into->evicted || step->held_evicted < into->held_evicted))
		into->held_evicted = step->held_evicted;
	into->evicted |= step->evicted;
}

static void halve(struct plot *plot)
{
	for (size_t i = 1; i < PLOT_STEPS; i++) {
		merge(&plot->steps[i / 2], &plot->steps[i]);
		plot->steps[i] = (struct plot_step){ 0 };
	}
	plot->shift++;
}

void plot_event(struct plot *plot, uint64_t live, uint64_t held)
{
	if (plot->events >> plot->shift == PLOT_STEPS)
		halve(plot);
	merge(&plot->steps[plot->events++ >> plot->shift],
	      &(struct plot_step){ .live = live, .held = held });
}

void plot_eviction(struct plot *plot, uint64_t held)
{
	merge(&plot->steps[(plot->events - 1) >> plot->shift],
	      &(struct plot_step){ .held_evicted = held, .evicted = true });
}

struct chart {
	const struct plot *plot;
	FILE *out;
	size_t step_count;
	uint64_t tick; /* bytes between grid lines */
	uint64_t ticks;
};

static double x_of(const struct chart *chart, uint64_t event)
{
	uint64_t events = chart->plot->events;

	return LEFT +
	       (RIGHT - LEFT) * (double)min_size(event, events) / (double)max_size(events, 1);
}

static double x_after(const struct chart *chart, size_t step)
{
	return x_of(chart, (uint64_t)(step + 1) << chart->plot->shift);
}

static double y_of(const struct chart *chart, uint64_t bytes)
{
	return BOTTOM -
	       (BOTTOM - TOP) * ((double)bytes / (double)chart->tick / (double)chart->ticks);
}

/* 1, 2 or 5 times a power of ten. */
static uint64_t event_tick(uint64_t events)
{
	uint64_t tick = 1;

	for (int turn = 0; events / tick > 8; turn++)
		tick = turn % 3 == 1 ? tick / 2 * 5 : tick * 2;
	return tick;
}

static void draw_axes(const struct chart *chart)
{
	uint64_t events = chart->plot->events, tick = event_tick(events);

	for (uint64_t i = 0; i <= chart->ticks; i++) {
		double y = y_of(chart, i * chart->tick);

		svg_line(chart->out, LEFT, y, RIGHT, y, i ? SVG_RULE : SVG_GREY, 1);
		svg_text(chart->out, LEFT - 8, y + 4, SVG_END SVG_MUTED,
			 i ? human_size(i * chart->tick).s : "0");
	}
	for (uint64_t event = 0; event <= events; event += tick) {
		double x = x_of(chart, event);

		svg_line(chart->out, x, BOTTOM, x, BOTTOM + 5, SVG_GREY, 1);
		svg_text(chart->out, x, BOTTOM + 20, SVG_MIDDLE SVG_MUTED, human_count(event).s);
	}
	svg_text(chart->out, (LEFT + RIGHT) / 2.0, HEIGHT - 12, SVG_MIDDLE SVG_MUTED, "events");
}

static void draw_series(const struct chart *chart, bool held)
{
	uint64_t last = 0;

	fprintf(chart->out, "<path id=\"%s\" d=\"M%d %d", held ? "held" : "live", LEFT, BOTTOM);
	for (size_t i = 0; i < chart->step_count; i++) {
		const struct plot_step *step = &chart->plot->steps[i];
		uint64_t bytes = held ? step->held : step->live;

		if (bytes != last)
			fprintf(chart->out, "H%.1fV%.1f", x_of(chart, i << chart->plot->shift),
				y_of(chart, bytes));
		last = bytes;
	}
	fprintf(chart->out, "H%d", RIGHT);
	if (held)
		fputs("\" fill=\"none\" stroke=\"" SVG_ORANGE "\" stroke-width=\"2\"/>\n",
		      chart->out);
	else
		fprintf(chart->out,
			"V%d\" fill=\"" SVG_BLUE "\" fill-opacity=\".2\" stroke=\"" SVG_BLUE
			"\"/>\n",
			BOTTOM);
}

/* Each runs from what the pool held down to what it kept while evicted. */
static void draw_evictions(const struct chart *chart)
{
	for (size_t i = 0; i < chart->step_count; i++) {
		const struct plot_step *step = &chart->plot->steps[i];

		if (step->evicted)
			fprintf(chart->out,
				"<path class=\"eviction\" d=\"M%.1f %.1fV%.1fl-4 -8h8l-4 8\" "
				"fill=\"" SVG_PURPLE "\" stroke=\"" SVG_PURPLE "\"/>\n",
				x_after(chart, i), y_of(chart, step->held),
				y_of(chart, step->held_evicted));
	}
}

static void draw_keys(FILE *out, const struct plot_step *whole, uint64_t limit)
{
	double x = 24;

	x = svg_key(out, x, 58, SVG_BLUE,
		    format_label("live, peak %s", human_size(whole->live).s).s);
	x = svg_key(out, x, 58, SVG_ORANGE,
		    format_label("held, peak %s", human_size(whole->held).s).s);
	if (whole->evicted)
		x = svg_key(out, x, 58, SVG_PURPLE, "evicted and restored");
	if (limit)
		svg_key(out, x, 58, SVG_INK, format_label("limit %s", human_size(limit).s).s);
}

void plot_draw(const struct plot *plot, FILE *out, const char *title, uint64_t limit)
{
	struct chart chart = { plot, out,
			       plot->events ? ((plot->events - 1) >> plot->shift) + 1 : 0 };
	struct plot_step whole = { 0 };
	bool limit_shown;
	uint64_t top;

	for (size_t i = 0; i < chart.step_count; i++)
		merge(&whole, &plot->steps[i]);
	top = max_size(max_size(whole.held, whole.live), 1);
	/* A far limit would flatten the curves. */
	limit_shown = limit && limit / 2 <= top;
	top = limit_shown ? max_size(top, limit) : top;
	for (chart.tick = 1; top / chart.tick >= 8;)
		chart.tick *= 2;
	chart.ticks = top / chart.tick + 1;

	svg_begin(out, WIDTH, HEIGHT, title);
	draw_keys(out, &whole, limit);
	draw_axes(&chart);
	draw_series(&chart, false);
	draw_series(&chart, true);
	draw_evictions(&chart);
	if (limit_shown)
		svg_line(out, LEFT, y_of(&chart, limit), RIGHT, y_of(&chart, limit), SVG_INK, 1);
	svg_end(out);
}
