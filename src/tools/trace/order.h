// Sorting lists by several keys.
#ifndef EAVES_TOOLS_TRACE_ORDER_H
#define EAVES_TOOLS_TRACE_ORDER_H

#include <stdlib.h>

// For qsort: the order of `a` and `b`, or `tie` if they are equal.
#define ORDER(a, b, tie) ((a) < (b) ? -1 : (a) > (b) ? 1 : (tie))

static inline void sort_items(void *items, int count, size_t size,
                              int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, (size_t)count, size, compare);
}
#define SORT(list, compare) sort_items((list).items, (list).count, sizeof *(list).items, compare)

#endif
