#include "cli/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "engine/options.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t stop_signal;
static eaves_context *_Atomic running;

static struct {
    struct sigaction before[COUNT_OF(stop_signals)];
    bool on_terminal;
    double start;
    char shown[64];
} watch;

static void erase_progress(void) {
    if (watch.shown[0])
        fputs("\r\033[K", stderr);
    watch.shown[0] = '\0';
}

static bool is_located(const char *kind, const char *message, const char *file) {
    if (!file || strncmp(message, file, strlen(file)) != 0)
        return false;
    const char *place = message + strlen(file);
    size_t length = strspn(place, ":0123456789");
    return length > 1 && place[length] == ' ' &&
           strncmp(place + length + 1, kind, strlen(kind)) == 0;
}

void print_message(const char *kind, const char *message, const char *file) {
    erase_progress();
    bool located = is_located(kind, message, file);
    if (!located)
        fprintf(stderr, "eaves: %s: ", kind);
    while (*message) {
        char spelling[8];
        const char *rest = spell_character(message, spelling);
        if (located && (*message == '\n' || *message == '\t'))
            fputc(*message, stderr);
        else
            fputs(*message != '\n' ? spelling : *rest == ' ' ? "\n" : "\n  ", stderr);
        message = rest;
    }
    fputc('\n', stderr);
}

void print_dump(void *state, const char *text) {
    (void)state;
    erase_progress();
    fputs(text, stderr);
}

static void note_signal(int number) {
    stop_signal = number;
    eaves_context *context = running;
    if (context)
        eaves_context_set_terminate(context, 1);
}

static void watch_run(eaves_context *context) {
    running = context;
    if (context && stop_signal)
        eaves_context_set_terminate(context, 1);
}

static int show_progress(void *state, const char *phase, int done, int total) {
    (void)state;
    int seconds = (int)(clock_seconds() - watch.start);
    char line[sizeof watch.shown], share[16] = "";
    if (total > 1)
        snprintf(share, sizeof share, " %d%%", 100 * done / total);
    snprintf(line, sizeof line, "eaves: %s%s (%d s)", phase, share, seconds);
    if (watch.on_terminal && strcmp(line, watch.shown) != 0) {
        memcpy(watch.shown, line, sizeof line);
        fprintf(stderr, "\r%s\033[K", line);
        fflush(stderr);
    }
    return stop_signal;
}

void watch_begin(eaves_options *options) {
    watch.on_terminal = isatty(STDERR_FILENO);
    watch.start = clock_seconds();
    eaves_options_set_progress(options, show_progress, NULL);
    options->progress.watch_run = watch_run;
    // A second signal ends the process at once.
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    for (int i = 0; i < COUNT_OF(stop_signals); i++) {
        sigaction(stop_signals[i], NULL, &watch.before[i]);
        if (watch.before[i].sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &action, NULL);
    }
}

void watch_end(void) {
    erase_progress();
    fflush(stderr);
    for (int i = 0; i < COUNT_OF(stop_signals); i++)
        sigaction(stop_signals[i], &watch.before[i], NULL);
    if (stop_signal)
        raise(stop_signal);
}
