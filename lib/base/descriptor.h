/* SPDX-License-Identifier: MIT */
/* Descriptors that the library keeps, in a table that the program may tamper with. */
#ifndef LIB_BASE_DESCRIPTOR_H
#define LIB_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * What a program prints to a standard stream that it has closed must not land in our files. So
 * both calls return a descriptor above 2, or -1 with errno set. fd_above_streams() takes over @fd,
 * and passes a -1 on, so that it can wrap the call that opens a file.
 */
int fd_above_streams(int fd);
int fd_duplicate(int fd);

struct file_identity {
	dev_t device;
	ino_t inode;
};

/* 0, or -1 and errno. */
int fd_identify(int fd, struct file_identity *identity);
/* A program that closes all its descriptors may reuse the number for a file of its own. */
bool fd_is_lost(int fd, const struct file_identity *identity);

#endif
