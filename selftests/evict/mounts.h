/* SPDX-License-Identifier: MIT */
/* Mounts that only the calling thread, and what it starts, can see. Calls return 0 or an errno. */
#ifndef SELFTESTS_EVICT_MOUNTS_H
#define SELFTESTS_EVICT_MOUNTS_H

/* Without privileges it needs user namespaces, and a process of one thread. */
int mounts_unshare(void);
/* That, and then a mount. Without a @type it binds @source. */
int mount_privately(const char *source, const char *dir, const char *type, const char *options);

__attribute__((format(printf, 2, 3))) int write_file(const char *path, const char *fmt, ...);

#define REQUIRE_MOUNT(call)                                               \
	do {                                                              \
		int err = (call);                                         \
                                                                          \
		if (err)                                                  \
			SKIP(return, "cannot mount: %s", strerror(-err)); \
	} while (0)

#endif
