// SPDX-License-Identifier: MIT
#include <errno.h>
#include <numa.h>
#include <string.h>
#include <unistd.h>

#include "tools/pci.h"

#define DEVICES_DIR "/sys/bus/pci/devices"
#define HEX_DIGITS "0123456789abcdefABCDEF"

bool pci_is_meant(const char *text)
{
	size_t digits = strspn(text, HEX_DIGITS);

	return digits && text[digits] == ':';
}

/* Takes a hexadecimal number of at most @most and the @separator after it off *@text. */
static bool take_field(const char **text, unsigned long most, char separator, unsigned long *value)
{
	size_t digits = strspn(*text, HEX_DIGITS);

	*value = strtoul(*text, NULL, 16);
	if (!digits || *value > most || (*text)[digits] != separator)
		return false;
	*text += digits + 1;
	return true;
}

/* Spells @address as sysfs does. The label is empty if it is malformed. */
static struct label sysfs_name(const char *address)
{
	bool has_domain = strchr(address, ':') != strrchr(address, ':');
	unsigned long domain = 0, bus, device, function;

	if ((has_domain && !take_field(&address, UINT32_MAX, ':', &domain)) ||
	    !take_field(&address, 0xff, ':', &bus) || !take_field(&address, 0x1f, '.', &device) ||
	    !take_field(&address, 7, '\0', &function))
		return (struct label){ "" };
	return format_label("%04lx:%02lx:%02lx.%lx", domain, bus, device, function);
}

/* Returns -1 where the firmware names no node, or the kernel has no NUMA. */
static int read_numa_id(const char *name)
{
	char path[sizeof(DEVICES_DIR) + sizeof(struct label) + sizeof("/numa_node")], line[16];
	FILE *file;
	int id = -1;

	snprintf(path, sizeof(path), DEVICES_DIR "/%s/numa_node", name);
	file = fopen(path, "re");
	if (!file)
		return -1;
	if (fgets(line, sizeof(line), file))
		id = (int)strtol(line, NULL, 10);
	fclose(file);
	return id;
}

int pci_find_node(const char *address, bool strict, int *node)
{
	struct label name = sysfs_name(address);
	int id;

	if (!*name.s)
		return usage_error("--near \"%s\" is no PCI address; write one like 0000:c1:00.0",
				   excerpt(address).s);
	if (access(format_label(DEVICES_DIR "/%s", name.s).s, F_OK))
		return job_error("--near: there is no PCI device %s: %s; \"lspci -D\" lists them",
				 name.s, strerror(errno));
	id = read_numa_id(name.s);
	if (id >= 0) {
		*node = BERTH_CPU(id);
		return 0;
	}
	if (numa_max_node() > 0) {
		report("%s--near: the firmware names no NUMA node for %s; name one, such as cpu0",
		       strict ? "" : "warning: ", name.s);
		if (strict)
			return EXIT_FAILURE;
	}
	return berth_node_near(BERTH_NODE_NONE, node) ? library_error() : 0;
}
