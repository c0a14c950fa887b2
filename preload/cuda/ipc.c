// SPDX-License-Identifier: MIT
/*
 * Legacy IPC, which the driver refuses for mapped memory. The handle names the exporter's courier,
 * and a span. The importer gets a descriptor for each of the span's buffers there, and maps them.
 */
#include <unistd.h>

#include "preload/courier.h"
#include "preload/cuda/call.h"
#include "preload/cuda/memory.h"

#define MAGIC "berthipc"

struct ticket {
	char magic[8];
	uint64_t server;
	uint64_t span_serial, span_size;
	uint64_t offset, size; /* Of the allocation, in its span. */
	uint64_t unused[2];
};

_Static_assert(sizeof(struct ticket) == sizeof(CUipcMemHandle), "a ticket is a handle");

/* These are under the memory lock. */
static DEFINE_LIST(exported);
static uint64_t own_server;

/* The descriptor and the size of the buffer at @offset of an exported span, or -1. */
static int export_buffer(uint64_t serial, uint64_t offset, uint64_t *size)
{
	const struct front_mapping *mapping = NULL;
	const struct front_span *span;
	int fd = -1;

	memory_lock();
	list_for_each_entry(span, &exported, export_link)
		if (span->serial == serial && offset < span->extent.size)
			mapping = mapping_find(span->extent.start + offset, 1);
	if (mapping) {
		CUstreamCaptureMode mode = own_calls_begin(mapping->buffer->gpu->primary);

		*size = mapping->extent.size;
		if (driver.MemExportToShareableHandle(&fd, mapping->buffer->real,
						      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
			fd = -1;
		own_calls_end(mode);
	}
	memory_unlock();
	return fd;
}

/* Locked. A slab that others can reach, and that cannot sleep, takes no further allocations. */
static CUresult publish(const struct front_allocation *allocation, CUipcMemHandle *handle)
{
	struct front_span *span = allocation ? allocation->span : NULL;
	struct ticket ticket;

	if (!span)
		return CUDA_ERROR_INVALID_VALUE;
	if (!own_server && courier_start(export_buffer, &own_server))
		return CUDA_ERROR_OPERATING_SYSTEM;
	list_del(&span->link);
	list_move_tail(&span->export_link, &exported);
	ticket = (struct ticket){ .server = own_server,
				  .span_serial = span->serial,
				  .span_size = span->extent.size,
				  .offset = allocation->extent.start - span->extent.start,
				  .size = allocation->extent.size };
	memcpy(ticket.magic, MAGIC, sizeof(ticket.magic));
	memcpy(handle, &ticket, sizeof(ticket));
	return CUDA_SUCCESS;
}

static CUresult get_handle(CUipcMemHandle *handle, CUdeviceptr ptr)
{
	const struct front_allocation *allocation;
	struct front_extent extent = { 0 };
	CUresult result;

	memory_lock();
	allocation = allocation_find(ptr);
	if (allocation && allocation->span && !allocation->opens && allocation->gpu->can_export)
		extent = allocation->span->extent;
	memory_unlock();
	if (!allocation)
		return forward_as_work();
	result = extent.size && handle ? result_of(gate_enter()) : CUDA_ERROR_INVALID_VALUE;
	if (result)
		return result;
	result = mappings_detach(extent.start, extent.size);
	gate_leave();
	memory_lock();
	result = result ?: publish(allocation_find(ptr), handle);
	memory_unlock();
	return result;
}

/* Receives one buffer, and maps it at *@done of @span. */
static CUresult import_buffer(int connection, const struct front_span *span, size_t *done)
{
	CUresult result = CUDA_ERROR_INVALID_HANDLE;
	CUmemGenericAllocationHandle real;
	CUstreamCaptureMode mode;
	struct front_buffer *buffer;
	uint64_t size;
	int fd = courier_receive(connection, &size);

	if (fd < 0)
		return result;
	mode = own_calls_begin(span->gpu->primary);
	if (size && size <= span->extent.size - *done)
		result = driver.MemImportFromShareableHandle(
			&real, (void *)(uintptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	own_calls_end(mode);
	close(fd);
	if (result)
		return result;
	buffer = buffer_adopt(span->gpu, real, size, NR_GATE_FIXED);
	memory_lock();
	result = mapping_create(span->extent.start + *done, buffer, true);
	buffer_put(buffer);
	memory_unlock();
	*done += size;
	return result;
}

static CUresult fill_from_exporter(const struct front_span *span, const struct ticket *ticket)
{
	int connection = courier_ask(ticket->server, ticket->span_serial);
	CUresult result = CUDA_SUCCESS;

	if (connection < 0)
		return CUDA_ERROR_INVALID_HANDLE;
	for (size_t done = 0; !result && done < span->extent.size;)
		result = import_buffer(connection, span, &done);
	close(connection);
	return result;
}

static CUresult import(struct front_allocation *fields, const struct ticket *ticket)
{
	CUresult result = span_reserve(fields->gpu, ticket->span_size, &fields->span);

	if (result)
		return result;
	fields->extent =
		(struct front_extent){ fields->span->extent.start + ticket->offset, ticket->size };
	result = fill_from_exporter(fields->span, ticket);
	memory_lock();
	if (result)
		span_free(fields->span, NULL);
	else
		allocation_add(fields);
	memory_unlock();
	return result;
}

/* A context that opens a handle again gets the same address, and must close it as often. */
static int open_again(struct front_allocation *allocation, void *data)
{
	struct front_allocation *wanted = data;

	if (!allocation->opens || allocation->context != wanted->context ||
	    memcmp(&allocation->handle, &wanted->handle, sizeof(wanted->handle)))
		return 0;
	allocation->opens++;
	wanted->extent = allocation->extent;
	return 1;
}

static CUresult open_handle(CUdeviceptr *ptr, CUipcMemHandle handle)
{
	struct front_allocation fields = { .opens = 1, .handle = handle };
	struct ticket ticket;
	CUresult result;
	bool own, open;

	memcpy(&ticket, &handle, sizeof(ticket));
	if (memcmp(ticket.magic, MAGIC, sizeof(ticket.magic)))
		return forward_as_work();
	if (!ptr || !ticket.size || ticket.size > ticket.span_size ||
	    ticket.offset > ticket.span_size - ticket.size)
		return CUDA_ERROR_INVALID_VALUE;
	result = gpu_current(&fields.gpu, &fields.context);
	if (result)
		return result;
	memory_lock();
	own = ticket.server == own_server;
	open = allocations_visit(open_again, &fields);
	memory_unlock();
	if (own)
		return CUDA_ERROR_INVALID_CONTEXT;
	result = open ? CUDA_SUCCESS : import(&fields, &ticket);
	if (!result)
		*ptr = fields.extent.start;
	return result;
}

static CUresult close_handle(CUdeviceptr ptr)
{
	struct front_allocation *allocation;
	bool valid, last;

	memory_lock();
	allocation = allocation_find(ptr);
	valid = allocation && allocation->opens && allocation->extent.start == ptr;
	last = valid && !--allocation->opens;
	if (last)
		allocation_remove(allocation);
	memory_unlock();
	if (!allocation)
		return forward_quietly();
	if (!valid)
		return CUDA_ERROR_INVALID_VALUE;
	return last ? allocation_free(allocation) : CUDA_SUCCESS;
}

const struct hook ipc_hooks[] = {
	{ "cuIpcGetMemHandle", 1, 4010, get_handle },
	{ "cuIpcOpenMemHandle", 1, 4010, open_handle },
	{ "cuIpcOpenMemHandle", 2, 11000, open_handle },
	{ "cuIpcCloseMemHandle", 1, 4010, close_handle },
	{ NULL },
};
