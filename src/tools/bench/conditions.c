#include "tools/bench/conditions.h"

#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// The start of one of the kernel's files; empty if it cannot be read.
typedef struct Page {
    char text[1024];
} Page;

PRINTF_LIKE(1, 2) static Page read_page(const char *format, ...) {
    Path path;
    va_list values;
    va_start(values, format);
    vsnprintf(path.text, sizeof path.text, format, values);
    va_end(values);
    Page page = {""};
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, page.text, sizeof page.text - 1) < 0)
            page.text[0] = '\0';
        close(file);
    }
    return page;
}

// The number at `position` among those that follow `label`.
static double number_after(const Page *page, const char *label, int position) {
    char *at = strstr(page->text, label);
    if (!at)
        return 0;
    at += strlen(label);
    unsigned long long number = 0;
    for (int i = 0; i <= position; i++)
        number = strtoull(at, &at, 10);
    return (double)number;
}

static double count_throttlings(const char *root) {
    Page groups = read_page("%s/proc/self/cgroup", root);
    const char *unified = strstr(groups.text, "0::"), *group = unified ? unified + 3 : "";
    Page own = read_page("%s/sys/fs/cgroup%.*s/cpu.stat", root, (int)strcspn(group, "\n"), group);
    Page legacy = read_page("%s/sys/fs/cgroup/cpu/cpu.stat", root);
    Page thermal =
        read_page("%s/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count", root);
    return number_after(&own, "nr_throttled", 0) + number_after(&legacy, "nr_throttled", 0) +
           number_after(&thermal, "", 0);
}

static double tick_seconds(void) {
    return 1 / (double)sysconf(_SC_CLK_TCK);
}

Tallies tallies_read(const char *root) {
    enum { USER, NICE, SYSTEM, IDLE, IO_WAIT, INTERRUPTS, SOFT_INTERRUPTS, STOLEN, COLUMNS };
    Page stat = read_page("%s/proc/stat", root);
    Page scheduler = read_page("%s/proc/thread-self/schedstat", root);
    Tallies tallies = {.wall = clock_seconds(),
                       .own_cpu = cpu_seconds(),
                       .waited = 1e-9 * number_after(&scheduler, "", 1),
                       .throttlings = count_throttlings(root)};
    for (int column = 0; column < COLUMNS; column++) {
        double *sum = column == IDLE || column == IO_WAIT ? &tallies.idle
                      : column == STOLEN                  ? &tallies.stolen
                                                          : &tallies.busy;
        *sum += tick_seconds() * number_after(&stat, "cpu ", column);
    }
    return tallies;
}

Conditions conditions_between(const Tallies *before, const Tallies *after) {
    double busy = after->busy - before->busy, stolen = after->stolen - before->stolen;
    double total = busy + stolen + after->idle - before->idle;
    // The machine's tallies move in ticks, so a few of those prove nothing.
    double slack = 3 * tick_seconds(), others = fmax(busy - (after->own_cpu - before->own_cpu), 0);
    Conditions conditions = {.other_load = total > 0 ? fmin(others / total, 1) : 0,
                             .waited_share = (after->waited - before->waited) /
                                             fmax(after->wall - before->wall, 1e-9)};
    conditions.busy =
        (others > slack && conditions.other_load > 0.2) || conditions.waited_share > 0.05;
    conditions.throttled =
        after->throttlings > before->throttlings || (stolen > slack && stolen > 0.05 * total);
    return conditions;
}

// The CPU clock of another thread moves only at a tick, but its state is always up to date.
static bool other_thread_runs(void) {
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return false;
    int running = 0;
    for (const struct dirent *thread; (thread = readdir(threads));) {
        if (thread->d_name[0] == '.')
            continue;
        Page stat = read_page("/proc/self/task/%s/stat", thread->d_name);
        const char *name_end = strrchr(stat.text, ')');
        running += name_end && strncmp(name_end, ") R", 3) == 0;
    }
    closedir(threads);
    return running > 1;
}

bool wait_for_other_threads(void) {
    // Without sleeping, which would let the core slow down.
    for (double deadline = clock_seconds() + 1; other_thread_runs(); sched_yield())
        if (clock_seconds() > deadline)
            return false;
    return true;
}
