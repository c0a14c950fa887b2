/* SPDX-License-Identifier: MIT */
/* What the files of the example back end share. lib/driver/backend.h has each call's contract. */
#ifndef EXAMPLES_BACKEND_MEMFD_H
#define EXAMPLES_BACKEND_MEMFD_H

#include "lib/base/error.h"
#include "lib/driver/backend.h"

#define MEMFD_DEVICES 2
#define MEMFD_NODE(index) BERTH_NODE(BERTH_KIND_MEMFD, index)

/* The size of each device. Its pages take RAM only once they are written. */
#define MEMFD_CAPACITY (64 * GiB)
#define MEMFD_GRANULE (2 * MiB)

extern const struct backend memfd_backend;

int memfd_scan(struct topology *topology, const char *root);

int memfd_available(int node, uint64_t *free_bytes, uint64_t *total_bytes);
int memfd_new_buffer(const struct memory_spec *spec, void *addr, size_t size,
		     struct buffer **result);
int memfd_release(struct buffer *buffer);
int memfd_export(struct buffer *buffer, int *fd);
int memfd_import(int node, int fd, size_t size, struct buffer **result);

int memfd_map(struct mapping *mapping);
int memfd_unmap(struct mapping *mapping);
int memfd_set_access(struct mapping *mapping, const int *nodes, size_t count,
		     enum berth_access access);

int memfd_copy(const struct transfer *transfers, size_t count);
int memfd_fill(const struct span *dst, uint8_t byte, size_t size);

int memfd_register(const struct memory_spec *spec, void *addr, size_t size, unsigned int flags,
		   struct registration **result);
int memfd_register_access(struct registration *registration, const int *nodes, size_t count,
			  enum berth_access access);
int memfd_unregister(struct registration *registration);

#endif
