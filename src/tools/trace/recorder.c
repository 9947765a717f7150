#include "tools/trace/recorder.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

enum { USUAL_OPERATIONS = 16384, USUAL_NANOSECONDS = 250000 };
enum { PATIENCE_SECONDS = 120, LOG_SHOWN = 1500 };

bool sampling_is_possible(const SamplingMode *mode, Diag *diag) {
    const char *root = getenv("SYSFS_PATH"); // as perf does
    Path pattern;
    if (!mode->spe)
        return true;
    if (!path_format(&pattern, diag, "%s/bus/event_source/devices/arm_spe*", root ? root : "/sys"))
        return false;
    glob_t devices;
    bool found = glob(pattern.text, 0, NULL, &devices) == 0;
    globfree(&devices);
    return found ||
           diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                     "this machine has no Arm SPE: there is no %s.\nIt takes an Arm CPU that has "
                     "it, the kernel's arm_spe_pmu driver, and usually no virtual machine.\n"
                     "--cpu-clock samples on a timer instead, which works anywhere",
                     pattern.text);
}

uint64_t sampling_clock(const SamplingMode *mode) {
#ifdef __aarch64__
    if (mode->spe) { // it stamps its records from the generic timer
        uint64_t ticks;
        __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
        return ticks;
    }
#endif
    (void)mode;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static const char *event_for(const SamplingMode *mode, Arena *arena) {
    if (!mode->spe)
        return "cpu-clock:u";
    Text text = {.arena = arena};
    text_printf(&text, "arm_spe/ts_enable=1,jitter=1%s%s%s", mode->loads ? ",load_filter=1" : "",
                mode->stores ? ",store_filter=1" : "", mode->branches ? ",branch_filter=1" : "");
    if (mode->min_latency)
        text_printf(&text, ",min_latency=%" PRIu64, mode->min_latency);
    text_append(&text, "/u");
    return text_string(&text);
}

static bool blame_perf(Recorder *recorder, const char *what, Diag *diag) {
    char log[LOG_SHOWN + 1];
    process_stop(&recorder->perf);
    process_read_log(&recorder->perf, false, log, sizeof log);
    return diag_fail(diag, EAVES_ERROR_IO, "perf %s%s%s", what, *log ? ":\n" : "", log);
}

// Whether perf acknowledges the command.
static bool tell(const Recorder *recorder, const char *command) {
    struct pollfd answer = {.fd = recorder->control, .events = POLLIN};
    char bytes[16];
    int ready = 0;
    if (send(recorder->control, command, strlen(command), MSG_NOSIGNAL) > 0)
        while ((ready = poll(&answer, 1, 1000 * PATIENCE_SECONDS)) < 0 && errno == EINTR)
            continue;
    return ready > 0 && read(recorder->control, bytes, sizeof bytes) > 0;
}

bool recorder_start(Recorder *recorder, const SamplingMode *mode, const char *path, const char *log,
                    Arena *arena, Diag *diag) {
    uint64_t period = mode->period ? mode->period
                      : mode->spe  ? USUAL_OPERATIONS
                                   : USUAL_NANOSECONDS;
    const char *words[] = {
        "perf",
        "record",
        arena_format(arena, "--event=%s", event_for(mode, arena)),
        arena_format(arena, "--count=%" PRIu64, period),
        arena_format(arena, "--pid=%d", getpid()),
        arena_format(arena, "--output=%s", path),
        arena_format(arena, "--control=fd:%d,%d", CONTROL_READ, CONTROL_WRITE),
        "--delay=-1",
        "--sample-cpu",
        "--no-buildid-cache",
        "--no-bpf-event",
        mode->spe ? NULL : "--clockid=monotonic",
        NULL,
    };
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return diag_fail(diag, EAVES_ERROR_IO, "cannot run perf: %s", strerror(errno));
    *recorder = (Recorder){.connected = true, .control = ends[0]};
    int cause = process_start(&recorder->perf, &(ProcessJob){words, log, .control = ends[1]});
    close(ends[1]);
    if (cause)
        return diag_fail(diag, EAVES_ERROR_IO,
                         "cannot run perf: %s. Sampling needs it (on Debian the package is "
                         "linux-perf, and on Ubuntu linux-tools-generic)",
                         strerror(cause));
    return tell(recorder, "enable\n") || blame_perf(recorder, "could not start recording", diag);
}

bool recorder_finish(Recorder *recorder, Diag *diag) {
    if (!tell(recorder, "disable\n") || !tell(recorder, "stop\n"))
        return blame_perf(recorder, "stopped answering", diag);
    process_wait(&recorder->perf);
    return recorder->perf.status == 0 ||
           blame_perf(recorder, "could not finish the recording", diag);
}

void recorder_close(Recorder *recorder) {
    process_stop(&recorder->perf);
    if (recorder->connected)
        close(recorder->control);
    recorder->connected = false;
}
