// What this process holds, as /proc tells it.
#ifndef EAVES_TESTS_PROCESS_H
#define EAVES_TESTS_PROCESS_H

#include <dirent.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>

static inline int count_entries(const char *folder) {
    int count = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    if (listing)
        closedir(listing);
    return count;
}

static inline int count_threads(void) {
    return count_entries("/proc/self/task");
}

// A thread stays listed for a moment after it has been joined.
static inline bool threads_come_to(int count) {
    for (int tries = 0; tries < 100000 && count_threads() > count; tries++)
        sched_yield();
    return count_threads() == count;
}

#endif
