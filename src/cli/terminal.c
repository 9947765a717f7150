#include "cli/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int utf8_length(const char *text) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    if (*at < 0x80)
        return 1;
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    int length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    unsigned code = *at & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

// Spells the first character or byte of `text`, and returns the rest.
static const char *spell(const char *text, char spelling[8]) {
    const unsigned char *at = (const unsigned char *)text;
    int length = utf8_length(text);
    if (!length || *at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0)) {
        snprintf(spelling, 8, "\\x%02x", *at);
        return text + 1;
    }
    snprintf(spelling, 8, "%.*s", length, text);
    return text + length;
}

const char *printable(Arena *arena, const char *text) {
    Text result = {.arena = arena};
    for (char spelling[8]; *text; text_append(&result, spelling))
        text = spell(text, spelling);
    return text_string(&result);
}

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t stop_signal;

static struct {
    struct sigaction before[COUNT_OF(stop_signals)];
    bool on_terminal;
    struct timespec start;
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
        const char *rest = spell(message, spelling);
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
}

static int show_progress(void *state, const char *phase, int done, int total) {
    (void)state;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int seconds = (int)(now.tv_sec - watch.start.tv_sec) - (now.tv_nsec < watch.start.tv_nsec);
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
    clock_gettime(CLOCK_MONOTONIC, &watch.start);
    eaves_options_set_progress(options, show_progress, NULL);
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
