/* SPDX-License-Identifier: MIT */
/* The one way in which lib/ makes host pages known to a GPU's driver. */
#ifndef LIB_DRIVER_REGISTRATION_H
#define LIB_DRIVER_REGISTRATION_H

#include "lib/driver/backend.h"

/*
 * Registers pages at @addr with the driver of @node: all @size bytes, or if the driver
 * refuses so many, as many as it takes but at least @least. (*@registration)->size tells.
 * @like is the kind of memory that the pages are, or NULL for the program's own.
 */
int registration_create(int node, const struct memory_spec *like, void *addr, size_t size,
			size_t least, unsigned int flags, struct registration **registration);

/* Ends *@registration, if there is one, and clears it. If the driver refuses, it stays. */
int registration_end(struct registration **registration);

/*
 * Sets the access of @nodes, which are GPUs of one kind, to the host pages of @mapping. It
 * first registers the pages at their own address, unless *@registration is set already.
 */
int registration_grant(struct registration **registration, const struct memory_spec *like,
		       const struct mapping *mapping, const int *nodes, size_t count,
		       enum berth_access access);

#endif
