/* An intrusive, circular, doubly linked list. A link that is in no list points at itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

struct list {
    struct list *next;
    struct list *previous;
};

static inline void list_init(struct list *list)
{
    list->next = list->previous = list;
}

/* For a link, true when it is in no list. */
static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *list, struct list *link)
{
    link->next = list;
    link->previous = list->previous;
    list->previous->next = link;
    list->previous = link;
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Moves every item of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

static inline void *list_item_at(const struct list *list, struct list *link, size_t offset)
{
    return link == list ? NULL : (char *)link - offset;
}

static inline void *list_pop_at(struct list *list, size_t offset)
{
    struct list *link = list->next;

    if (link == list)
        return NULL;
    list->next = link->next;
    list->next->previous = list;
    list_init(link);
    return (char *)link - offset;
}

/* Each gives NULL where there is no such item. */
#define list_first(list, type, member) \
    ((type *)list_item_at(list, (list)->next, offsetof(type, member)))
#define list_next(list, item, type, member) \
    ((type *)list_item_at(list, (item)->member.next, offsetof(type, member)))
#define list_pop(list, type, member) ((type *)list_pop_at(list, offsetof(type, member)))

/* Declares `item`. The body may remove or free it, but no other item. */
#define list_for_each(item, list, type, member)                                        \
    for (__typeof__(type) *item = list_first(list, type, member), *item##_next = NULL; \
         (item) && (item##_next = list_next(list, item, type, member), true);          \
         (item) = item##_next)
