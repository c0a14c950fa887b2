/* SPDX-License-Identifier: MIT */
/* PCI devices as places for "berth run --near". Functions that return an int give an exit code. */
#ifndef TOOLS_PCI_H
#define TOOLS_PCI_H

#include "tools/cli.h"

/* Whether @text is meant as a PCI address, and not as the name of a node. */
bool pci_is_meant(const char *text);

/*
 * Finds the NUMA node of the device at @address: "0000:c1:00.0", "c1:00.0", or with nvidia-smi's
 * longer domain. Where the firmware names none of several, it fails if @strict, and otherwise
 * warns and gives the node that the process would use anyway.
 */
int pci_find_node(const char *address, bool strict, int *node);

#endif
