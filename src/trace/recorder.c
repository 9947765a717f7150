#include "trace/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

enum { USUAL_OPERATIONS = 16384, USUAL_NANOSECONDS = 250000 };
enum { CONTROL = 3, ACKNOWLEDGE = 4, PATIENCE_SECONDS = 120 };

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

// Returns an errno. perf gets a group of its own, so that Ctrl-C reaches only this process.
static int spawn(CcJob *job, const char *const *words, int socket) {
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, socket, CONTROL);
    posix_spawn_file_actions_adddup2(&files, CONTROL, ACKNOWLEDGE);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, job->log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    int cause = cc_spawn(job, words[0], (char **)words, environ, &files);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

static bool blame_perf(Recorder *recorder, const char *what, Diag *diag) {
    enum { LOG_SHOWN = 1500 };
    cc_stop(&recorder->job);
    FileMap log = {0};
    if (!file_map(recorder->job.log, &log, diag))
        return false;
    int size = log.size < LOG_SHOWN ? (int)log.size : LOG_SHOWN;
    const char *said = log.bytes;
    while (size && strchr(" \n", said[size - 1]))
        size--;
    diag_fail(diag, EAVES_ERROR_IO, "perf %s%s%.*s", what, size ? ":\n" : "", size, said);
    file_unmap(&log);
    return false;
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
        arena_format(arena, "--control=fd:%d,%d", CONTROL, ACKNOWLEDGE),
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
    *recorder = (Recorder){{.log = log}, true, ends[0]};
    int cause = spawn(&recorder->job, words, ends[1]);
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
    int status = 0;
    while (waitpid(recorder->job.process, &status, 0) < 0 && errno == EINTR)
        continue;
    recorder->job.process = 0;
    return status == 0 || blame_perf(recorder, "could not finish the recording", diag);
}

void recorder_close(Recorder *recorder) {
    cc_stop(&recorder->job);
    if (recorder->connected)
        close(recorder->control);
    recorder->connected = false;
}
