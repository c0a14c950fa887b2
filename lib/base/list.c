// SPDX-License-Identifier: MIT
#include "lib/base/list.h"

/* A merge sort, which needs no memory and so cannot fail. */
void list_sort(struct list *head, bool (*before)(const struct list *a, const struct list *b))
{
	struct list *pos;
	DEFINE_LIST(other);

	/* Every second item goes to the other half. */
	for (pos = head->next; pos != head && pos->next != head; pos = pos->next)
		list_move_tail(pos->next, &other);
	if (list_empty(&other))
		return;
	list_sort(head, before);
	list_sort(&other, before);
	for (pos = head->next; !list_empty(&other);) {
		if (pos == head || before(other.next, pos))
			list_move_tail(other.next, pos);
		else
			pos = pos->next;
	}
}
