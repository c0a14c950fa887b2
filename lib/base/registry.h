/* SPDX-License-Identifier: MIT */
/*
 * Constant tables of pointers, which the linker gathers from all the library's files. They are
 * complete before any code runs, so the library works when another's constructor calls it first.
 */
#ifndef LIB_BASE_REGISTRY_H
#define LIB_BASE_REGISTRY_H

/* No code names an entry, so a linker that drops unused sections has to be told to keep it. */
#if defined(__CHECKER__) || !defined(__has_attribute)
#define __retain
#elif __has_attribute(retain)
#define __retain __attribute__((retain))
#else
#define __retain
#endif

/* Adds the static @object to @registry. */
#define REGISTRY_ADD(registry, object)                                \
	static const __typeof__(object) *const object##_in_##registry \
		__attribute__((used, section("berth_" #registry))) __retain = &(object)

/* The linker defines these two bounds for a section whose name is an identifier. */
#define DECLARE_REGISTRY(registry, type)                                                \
	extern const type *const registry##_first[] __asm__("__start_berth_" #registry) \
		__attribute__((visibility("hidden")));                                  \
	extern const type *const registry##_end[] __asm__("__stop_berth_" #registry)    \
		__attribute__((visibility("hidden")))

/* @entry points to each pointer of the table in turn. */
#define for_each_registered(entry, registry)                                                     \
	for (__typeof__(&registry##_first[0]) entry = registry##_first; entry != registry##_end; \
	     entry++)

#endif
