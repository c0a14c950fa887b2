// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/text.h"
#include "tools/trace.h"

#define TRACE_VERSION 1
#define VERSION_MARK "# berth-trace "
#define TITLE_LINES_MAX 1000

struct trace_dialect {
	const char *columns[COLUMN_COUNT];
	const char *alloc;
	/* The op of an allocation that failed, if those are logged. Ids are then pointers. */
	const char *failure;
};

/* Berth's own, and the log of RMM's logging_resource_adaptor. */
static const struct trace_dialect dialects[] = {
	{ { "op", "id", "size", "stream" }, "alloc", NULL },
	{ { "Action", "Pointer", "Size", "Stream" }, "allocate", "allocate failure" },
};

__printf(2, 3) static void set_error(struct trace *trace, const char *fmt, ...)
{
	va_list args;

	trace->line = trace->csv.line;
	va_start(args, fmt);
	vsnprintf(trace->error, sizeof(trace->error), fmt, args);
	va_end(args);
}

#define refuse(trace, ...) (set_error(trace, __VA_ARGS__), -1)
#define refuse_row(trace) refuse(trace, "%s", (trace)->csv.error)

/* Any row may be the comment that gives the version. */
static int next_row(struct trace *trace)
{
	const char *mark;
	int ret = csv_next_row(&trace->csv);

	if (ret <= 0)
		return ret ? refuse_row(trace) : 0;
	mark = strstr(trace->csv.row, VERSION_MARK);
	/* A byte order mark and a quote may come first. */
	if (mark && mark - trace->csv.row <= 4 &&
	    strtoul(mark + strlen(VERSION_MARK), NULL, 10) > TRACE_VERSION)
		return refuse(trace,
			      "this Berth reads version %d of the format, not \"%s\"; upgrade it",
			      TRACE_VERSION, excerpt(mark).s);
	return 1;
}

/* Takes the row for a header. Returns how many of the required columns it has. */
static int match_header(struct trace *trace, char delimiter, const char **repeated)
{
	size_t *position = trace->position;
	char *field;
	int ret;

	memset(trace->position, 0, sizeof(trace->position));
	trace->delimiter = delimiter;
	/* Spreadsheets choose semicolons where the comma is the decimal point. */
	trace->notation.decimal_comma = delimiter == ';';
	trace->width = 0;
	*repeated = NULL;
	while ((ret = csv_next_field(&trace->csv, delimiter, false, &field)) > 0) {
		trace->width++;
		for (int column = 0; column < COLUMN_COUNT; column++) {
			if (strcasecmp(field, trace->dialect->columns[column]))
				continue;
			if (position[column])
				*repeated = trace->dialect->columns[column];
			position[column] = trace->width;
		}
	}
	return ret ? 0 : !!position[COLUMN_OP] + !!position[COLUMN_ID] + !!position[COLUMN_SIZE];
}

/* 1 if @line is the header of @dialect, 0 if not. Notes a near miss, in case no header follows. */
static int try_header(struct trace *trace, const struct trace_dialect *dialect, const char *line)
{
	trace->dialect = dialect;
	for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
		const char *repeated;
		int found, missing = 0;

		csv_set_row(&trace->csv, line);
		found = match_header(trace, *delimiter, &repeated);
		if (found == COLUMN_STREAM)
			return repeated ? refuse(trace, "two columns are named %s", repeated) : 1;
		if (found < 2 || *trace->error)
			continue;
		while (trace->position[missing])
			missing++;
		set_error(trace, "the header has no %s column; it needs %s, %s and %s",
			  dialect->columns[missing], dialect->columns[COLUMN_OP],
			  dialect->columns[COLUMN_ID], dialect->columns[COLUMN_SIZE]);
	}
	return 0;
}

static int find_header(struct trace *trace)
{
	int ret = 0;

	while (!ret && trace->csv.lines_read < TITLE_LINES_MAX) {
		char *line;

		ret = next_row(trace);
		if (ret <= 0)
			break;
		line = strdup(trace->csv.row);
		ret = line ? 0 : refuse(trace, "out of memory");
		for (size_t i = 0; i < ARRAY_SIZE(dialects) && !ret; i++)
			ret = try_header(trace, &dialects[i], line);
		free(line);
	}
	return ret;
}

int trace_open(struct trace *trace, FILE *file)
{
	int ret;

	memset(trace, 0, offsetof(struct trace, csv));
	if (csv_start(&trace->csv, file))
		return refuse_row(trace);
	ret = find_header(trace);
	if (ret > 0)
		return 0;
	if (!*trace->error) {
		set_error(trace, "%s; a trace begins with the line op,id,size,stream",
			  trace->csv.line == 1 && !trace->csv.length ? "the file is empty" :
								       "no header");
		trace->line = 1;
	}
	return -1;
}

void trace_close(struct trace *trace)
{
	csv_end(&trace->csv);
	idmap_free(&trace->live);
}

/* A spreadsheet's errors begin with # too, and their rows must not vanish. */
static bool starts_comment(const char *field)
{
	static const char *const errors[] = { "#N/A",  "#DIV/0!", "#NAME?", "#NULL!",
					      "#NUM!", "#REF!",	  "#VALUE!" };

	for (size_t i = 0; *field == '#' && i < ARRAY_SIZE(errors); i++)
		if (!strcmp(field, errors[i]))
			return false;
	return *field == '#';
}

/* Cuts the row into @cells. 1, or 0 for one that holds no event. */
static int read_cells(struct trace *trace, const char **cells)
{
	size_t count = 0;
	bool blank = true;
	char *field;
	int ret;

	for (int column = 0; column < COLUMN_COUNT; column++)
		cells[column] = "";
	while ((ret = csv_next_field(&trace->csv, trace->delimiter, true, &field)) > 0) {
		if (!count++ && starts_comment(field))
			return 0;
		if (*field && count > trace->width)
			return refuse(trace,
				      "field %zu, \"%s\", lies past the header's %zu columns",
				      count, excerpt(field).s, trace->width);
		blank = blank && !*field;
		for (int column = 0; column < COLUMN_COUNT; column++)
			if (trace->position[column] == count)
				cells[column] = field;
	}
	if (ret)
		return refuse_row(trace);
	if (!blank && count < trace->width && !trace->csv.terminated &&
	    strcasecmp(cells[COLUMN_OP], "free"))
		return refuse(trace, "the file ends inside this row; was it cut short?");
	return !blank;
}

/* As in traces that were joined with cat(1). */
static bool repeats_header(const struct trace *trace, const char **cells)
{
	for (int column = 0; column < COLUMN_COUNT; column++)
		if (trace->position[column] &&
		    strcasecmp(cells[column], trace->dialect->columns[column]))
			return false;
	return true;
}

/* How R, pandas, databases and people write an empty cell. */
static bool is_absent(const char *cell)
{
	static const char *const words[] = { "",    "-",    "NA",   "N/A", "#N/A",
					     "NaN", "NULL", "None", "\\N" };

	if (*cell >= '0' && *cell <= '9')
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(cell, words[i]))
			return true;
	return false;
}

/* That is how printf() writes a null pointer. */
static bool is_nil(const struct trace *trace, const char *cell)
{
	return trace->dialect->failure && !strcasecmp(cell, "(nil)");
}

/* Leaves @value alone if the cell is absent and not @required. */
static int read_number(struct trace *trace, const char **cells, enum trace_column column,
		       bool required, uint64_t *value)
{
	const char *cell = cells[column], *cause;

	if (!required && is_absent(cell))
		return 0;
	if (is_nil(trace, cell)) {
		*value = 0;
		return 0;
	}
	if (!*cell)
		return refuse(trace, "the %s is missing", trace->dialect->columns[column]);
	cause = (column == COLUMN_SIZE ? parse_size : parse_whole)(cell, &trace->notation, value);
	return cause ? refuse(trace, "%s \"%s\" %s", trace->dialect->columns[column],
			      excerpt(cell).s, cause) :
		       0;
}

static int read_alloc(struct trace *trace, const char **cells, uint64_t id,
		      struct trace_event *event)
{
	struct id_record block = { .id = id, .line = trace->line };
	const struct id_record *live = idmap_find(&trace->live, id);

	if (read_number(trace, cells, COLUMN_SIZE, true, &block.size) ||
	    read_number(trace, cells, COLUMN_STREAM, false, &block.stream))
		return -1;
	if (live)
		return refuse(trace, "id %s is still live from line %" PRIu64 "; free it first",
			      excerpt(cells[COLUMN_ID]).s, live->line);
	if (block.size > UINT64_MAX - trace->live_bytes)
		return refuse(trace, "the live sizes add up to more than 64 bits hold");
	*event = (struct trace_event){ true, block.stream, idmap_add(&trace->live, &block) };
	if (!event->block)
		return refuse(trace, "out of memory for %zu live blocks", trace->live.count);
	trace->live_bytes += block.size;
	trace->peak_live = max_size(trace->peak_live, trace->live_bytes);
	trace->peak_blocks = max_size(trace->peak_blocks, trace->live.count);
	return 0;
}

static int read_free(struct trace *trace, const char **cells, uint64_t id,
		     struct trace_event *event)
{
	struct id_record *live = idmap_find(&trace->live, id);
	uint64_t size = 0;

	if (!live)
		return refuse(trace, "id %s is not live: it was never allocated, or is freed twice",
			      excerpt(cells[COLUMN_ID]).s);
	*event = (struct trace_event){ false, live->stream, &trace->freed };
	if (read_number(trace, cells, COLUMN_SIZE, false, &size) ||
	    read_number(trace, cells, COLUMN_STREAM, false, &event->stream))
		return -1;
	if (size && size != live->size)
		return refuse(trace,
			      "the free has size %" PRIu64 ", but line %" PRIu64
			      " allocated %" PRIu64 "; leave it empty",
			      size, live->line, live->size);
	trace->freed = *live;
	trace->live_bytes -= live->size;
	idmap_remove(&trace->live, live);
	return 0;
}

static int read_event(struct trace *trace, const char **cells, struct trace_event *event)
{
	bool alloc = !strcasecmp(cells[COLUMN_OP], trace->dialect->alloc);
	uint64_t id = 0;

	trace->line = trace->csv.line;
	if (!*cells[COLUMN_OP])
		return refuse(trace, "the op is missing; each row is an alloc or a free");
	if (!alloc && strcasecmp(cells[COLUMN_OP], "free"))
		return refuse(trace, "%s \"%s\" is neither %s nor free",
			      trace->dialect->columns[COLUMN_OP], excerpt(cells[COLUMN_OP]).s,
			      trace->dialect->alloc);
	if (read_number(trace, cells, COLUMN_ID, true, &id) ||
	    (alloc ? read_alloc : read_free)(trace, cells, id, event))
		return -1;
	trace->events++;
	return 1;
}

/* RMM also logs allocations that failed, and empty ones, which all have the null pointer. */
static bool holds_no_block(struct trace *trace, const char **cells)
{
	uint64_t pointer;

	if (!trace->dialect->failure)
		return false;
	return !strcasecmp(cells[COLUMN_OP], trace->dialect->failure) ||
	       is_nil(trace, cells[COLUMN_ID]) ||
	       (!parse_whole(cells[COLUMN_ID], &trace->notation, &pointer) && !pointer);
}

int trace_next(struct trace *trace, struct trace_event *event)
{
	const char *cells[COLUMN_COUNT];
	int ret;

	while ((ret = next_row(trace)) > 0) {
		ret = read_cells(trace, cells);
		if (ret < 0)
			break;
		if (ret && !repeats_header(trace, cells) && !holds_no_block(trace, cells))
			return read_event(trace, cells, event);
	}
	return ret;
}
