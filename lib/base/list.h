/* SPDX-License-Identifier: MIT */
/* Circular lists whose links live in the objects. */
#ifndef LIB_BASE_LIST_H
#define LIB_BASE_LIST_H

#include "lib/base/compiler.h"

struct list {
	struct list *next, *prev;
};

#define DEFINE_LIST(name) struct list name = { &(name), &(name) }

#define list_first_entry(head, type, member) container_of((head)->next, type, member)

/* The object of @link, or NULL if that is the head, which lies in none. */
#define list_entry_unless(link, head, pos, member) \
	((link) == (head) ? NULL : container_of(link, __typeof__(*pos), member))

#define list_for_each_entry(pos, head, member)                              \
	for (pos = list_entry_unless((head)->next, head, pos, member); pos; \
	     pos = list_entry_unless(pos->member.next, head, pos, member))

/* The body may unlink and free @pos. */
#define list_for_each_entry_safe(pos, tmp, head, member)               \
	for (pos = list_entry_unless((head)->next, head, pos, member); \
	     pos && (tmp = list_entry_unless(pos->member.next, head, pos, member), 1); pos = tmp)

static inline void list_init(struct list *head)
{
	head->next = head;
	head->prev = head;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

/* Links @item after @pos: at the front, if @pos is the head. */
static inline void list_add(struct list *item, struct list *pos)
{
	item->prev = pos;
	item->next = pos->next;
	pos->next->prev = item;
	pos->next = item;
}

static inline void list_add_tail(struct list *item, struct list *head)
{
	list_add(item, head->prev);
}

/* Leaves @item as an empty list, so list_empty(@item) tells whether it is linked. */
static inline void list_del(struct list *item)
{
	item->prev->next = item->next;
	item->next->prev = item->prev;
	list_init(item);
}

/* Moves @item from its list to just before @pos: to the back, if @pos is a head. */
static inline void list_move_tail(struct list *item, struct list *pos)
{
	list_del(item);
	list_add_tail(item, pos);
}

/* Appends all of @from to @to. */
static inline void list_splice_tail(struct list *from, struct list *to)
{
	while (!list_empty(from))
		list_move_tail(from->next, to);
}

void list_sort(struct list *head, bool (*before)(const struct list *a, const struct list *b));

#endif
