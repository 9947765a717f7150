#include "driver/cc.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LOG_SHOWN = 2000, POLL_NS = 2000000, FULL_BELOW_BYTES = 1 << 20 };
// Above the descriptors that a job is given on purpose.
enum { LEAST_TETHER = 10 };

static const char *next_word(const char *word) {
    return word + strlen(word) + 1;
}

static bool is_program(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

// Looks where the shell would.
static bool find_program(const char *name, Path *path) {
    int room = (int)sizeof path->text;
    if (strchr(name, '/'))
        return snprintf(path->text, sizeof path->text, "%s", name) < room && is_program(name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/usr/bin:/bin";; at++) {
        int length = (int)strcspn(at, ":");
        if (snprintf(path->text, sizeof path->text, "%.*s/%s", length ? length : 1,
                     length ? at : ".", name) < room &&
            is_program(path->text))
            return true;
        at += length;
        if (!*at)
            return false;
    }
}

// Splits at blanks outside quotes. A program's path is taken whole, even with blanks in it.
static bool split_command(const char *command, CCompiler *cc, Diag *diag) {
    if (strlen(command) >= sizeof cc->words)
        return diag_fail(diag, EAVES_ERROR_COMPILER, "CC is longer than %d bytes", PATH_MAX - 1);
    bool whole = strchr(command, '/') && is_program(command), in_word = false;
    char quote = 0, *out = cc->words;
    for (const char *at = command; *at; at++) {
        bool blank = !whole && !quote && isspace((unsigned char)*at);
        cc->word_count += !blank && !in_word;
        if (blank && in_word)
            *out++ = '\0';
        in_word = !blank;
        if (*at == quote)
            quote = 0;
        else if (!whole && !quote && (*at == '"' || *at == '\''))
            quote = *at;
        else if (!blank)
            *out++ = *at;
    }
    *out = '\0';
    return !quote || diag_fail(diag, EAVES_ERROR_COMPILER, "CC has an unclosed quote: %s", command);
}

// Asking the compiler for its version would take as long as the rest of a start from the cache.
static void identify(CCompiler *cc) {
    const char *word = cc->words;
    for (int i = 0; i < cc->word_count; i++, word = next_word(word)) {
        hash_add_string(&cc->identity, word);
        Path found, real;
        struct stat about;
        if (*word == '-' || !find_program(word, &found) || !realpath(found.text, real.text) ||
            stat(real.text, &about) != 0)
            continue;
        hash_add_string(&cc->identity, real.text);
        hash_add_number(&cc->identity, about.st_size);
        hash_add(&cc->identity, &about.st_mtim, sizeof about.st_mtim);
    }
}

bool cc_find(CCompiler *cc, Diag *diag) {
    *cc = (CCompiler){0};
    const char *command = getenv("CC");
    if (command && !split_command(command, cc, diag))
        return false;
    bool chosen = cc->word_count > 0;
    if (!chosen && !split_command("cc", cc, diag))
        return false;
    if (!find_program(cc->words, &cc->program))
        return diag_fail(diag, EAVES_ERROR_COMPILER,
                         "cannot find the C compiler '%s'%s. Install gcc or clang (on Debian or "
                         "Ubuntu: sudo apt-get install gcc), or set CC to one",
                         cc->words, chosen ? ", which CC names" : "");
    identify(cc);
    return true;
}

// By name, under links and behind wrappers such as ccache.
static bool is_clang(const CCompiler *cc) {
    const char *word = cc->words;
    for (int i = 0; i < cc->word_count && *word != '-'; i++, word = next_word(word)) {
        Path found, real;
        if (find_program(word, &found) && realpath(found.text, real.text) &&
            (strstr(strrchr(found.text, '/'), "clang") || strstr(strrchr(real.text, '/'), "clang")))
            return true;
    }
    return false;
}

bool cc_find_clang(CCompiler *cc, Diag *diag) {
    Diag ignored = {0};
    bool found = cc_find(cc, &ignored) && is_clang(cc);
    diag_clear(&ignored);
    if (found)
        return true;
    *cc = (CCompiler){.words = "clang", .word_count = 1};
    return find_program(cc->words, &cc->program) ||
           diag_fail(diag, EAVES_ERROR_COMPILER,
                     "LLVM IR comes from clang, which cannot be found. Install it (on Debian or "
                     "Ubuntu: sudo apt-get install clang), or set CC to one");
}

static char **command_line(const CCompiler *cc, const CcJob *job, Arena *arena) {
    LIST(const char *) line = {0};
    bool level_given = false;
    const char *word = cc->words;
    for (int i = 0; i < cc->word_count; i++, word = next_word(word)) {
        LIST_PUSH(arena, line, word);
        level_given |= strncmp(word, "-O", 2) == 0;
    }
    if (!level_given)
        LIST_PUSH(arena, line, "-O2");
    for (const char *at = job->features; at && *at; at += *at == ',') {
        int length = (int)strcspn(at, ",");
        LIST_PUSH(arena, line, arena_format(arena, "-m%.*s", length, at));
        at += length;
    }
    const char *ending = strrchr(job->output, '.');
    bool links = strcmp(ending, ".so") == 0;
    const char *kind = links ? "-shared" : strcmp(ending, ".o") == 0 ? "-c" : "-S";
    if (strcmp(ending, ".ll") == 0)
        LIST_PUSH(arena, line, "-emit-llvm");
    const char *flags[] = {"-pipe", "-fPIC", "-ffp-contract=off", "-fvisibility=hidden",
                           kind,    "-o",    job->output};
    for (int i = 0; i < COUNT_OF(flags); i++)
        LIST_PUSH(arena, line, flags[i]);
    for (int i = 0; i < job->inputs.count; i++)
        LIST_PUSH(arena, line, job->inputs.items[i]);
    if (job->standard_input) {
        LIST_PUSH(arena, line, "-xc");
        LIST_PUSH(arena, line, "-");
    }
    if (links)
        LIST_PUSH(arena, line, "-lm");
    LIST_PUSH(arena, line, NULL);
    return (char **)line.items;
}

static int spawn_group(pid_t *process, const char *program, char *const *words,
                       char *const *variables, const posix_spawn_file_actions_t *files) {
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int cause = posix_spawnp(process, program, files, &attributes, words, variables);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

static void forget_process(CcJob *job) {
    if (job->tethered)
        close(job->tether);
    job->tethered = false;
    job->process = 0;
}

// The group inherits the reading end of a pipe that nobody writes to. When the writing end closes,
// the kernel announces the end of the file with SIGTERM to the whole group. (PR_SET_PDEATHSIG would
// reach the compiler's driver, and not the programs that it runs.)
int cc_spawn(CcJob *job, const char *program, char *const *words, char *const *variables,
             posix_spawn_file_actions_t *files) {
    int ends[2];
    forget_process(job);
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    job->tether = ends[1];
    job->tethered = true;
    int inherited = fcntl(ends[0], F_DUPFD_CLOEXEC, LEAST_TETHER);
    int cause =
        inherited < 0 ? errno : posix_spawn_file_actions_adddup2(files, inherited, inherited);
    if (!cause)
        cause = spawn_group(&job->process, program, words, variables, files);
    if (cause)
        forget_process(job);
    else if (fcntl(inherited, F_SETSIG, SIGTERM) == 0 &&
             fcntl(inherited, F_SETOWN, -job->process) == 0)
        fcntl(inherited, F_SETFL, O_ASYNC);
    if (inherited >= 0)
        close(inherited);
    close(ends[0]);
    return cause;
}

bool cc_start(const CCompiler *cc, CcJob *job, Arena *arena, Diag *diag) {
    char **line = command_line(cc, job, arena);
    job->log = arena_format(arena, "%s.log", job->output);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    const char *input = job->standard_input ? job->standard_input : "/dev/null";
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, input, O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, job->log, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);

    int cause = cc_spawn(job, cc->program.text, line, environ, &files);
    posix_spawn_file_actions_destroy(&files);
    if (cause == 0)
        return true;
    return diag_fail(diag, EAVES_ERROR_COMPILER, "cannot run the C compiler %s: %s",
                     cc->program.text, strerror(cause));
}

// On a full disk the compiler cannot even write why it failed, and it removes what it had written.
static bool is_disk_full(const CcJob *job) {
    struct statvfs disk;
    return statvfs(job->log, &disk) == 0 && disk.f_blocks &&
           disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES;
}

static bool report_failure(const CCompiler *cc, const CcJob *job, int status, Diag *diag) {
    char log[LOG_SHOWN + 1] = "", outcome[64] = "wrote no output";
    FILE *file = fopen(job->log, "re");
    size_t length = file ? fread(log, 1, LOG_SHOWN, file) : 0;
    if (file)
        fclose(file);
    while (length && log[length - 1] == '\n')
        log[--length] = '\0';
    if (WIFSIGNALED(status))
        snprintf(outcome, sizeof outcome, "was ended by signal %d", WTERMSIG(status));
    else if (status)
        snprintf(outcome, sizeof outcome, "failed with exit status %d", WEXITSTATUS(status));
    const char *said = length ? ". The compiler said:\n" : "";
    if (is_disk_full(job))
        return diag_fail(diag, EAVES_ERROR_IO,
                         "the C compiler '%s' %s, and there is no space left for %s%s%s", cc->words,
                         outcome, job->output, said, log);
    return diag_fail(diag, EAVES_ERROR_COMPILER,
                     "the C compiler '%s' %s. Check that CC names a working gcc or clang; `eaves "
                     "compile` writes out the same source%s%s",
                     cc->words, outcome, said, log);
}

bool cc_poll(const CCompiler *cc, CcJob *job, Diag *diag) {
    // In a program that ignores SIGCHLD, waitpid fails once the job ends, and the output decides.
    int status = 0;
    if (!job->process || waitpid(job->process, &status, WNOHANG) == 0)
        return true;
    forget_process(job);
    return (status == 0 && access(job->output, F_OK) == 0) || report_failure(cc, job, status, diag);
}

void cc_pause(void) {
    nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

void cc_stop(CcJob *job) {
    if (job->process) {
        // Not SIGKILL, which would leave the compiler's temporary files behind.
        kill(-job->process, SIGTERM);
        while (waitpid(job->process, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    forget_process(job);
}
