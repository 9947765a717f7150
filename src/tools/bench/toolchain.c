// The C compiler as a benchmark needs to know it: what it is, and where its sanitizers' runtimes
// are.
#include <dlfcn.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/embedded.h"
#include "engine/artifact/build.h"
#include "engine/toolchain/sanitizer.h"
#include "tools/bench/experiment.h"

// The first line that the compiler prints for one flag; "" if it fails.
static const char *ask(Arena *arena, const CCompiler *cc, const char *flag) {
    Diag ignored = {0};
    Path directory;
    char answer[PATH_MAX] = "";
    CommandLine arguments = cc_command_line(cc, arena);
    LIST_PUSH(arena, arguments, flag);
    LIST_PUSH(arena, arguments, NULL);
    if (build_make_scratch(&directory, &ignored)) {
        ProcessJob job = {arguments.items, arena_format(arena, "%s/log", directory.text),
                          .program = cc->program.text};
        Process process = {0};
        bool started = process_start(&process, &job) == 0;
        process_wait(&process);
        if (started && process.status == 0)
            process_read_log(&process, false, answer, sizeof answer);
        file_remove_tree(directory.text);
    }
    diag_clear(&ignored);
    return arena_format(arena, "%.*s", (int)strcspn(answer, "\n"), answer);
}

json_t *toolchain_describe(Experiment *e) {
    Diag ignored = {0};
    CCompiler cc;
    bool found = !e->request->dry_run && cc_find(&cc, &ignored);
    diag_clear(&ignored);
    json_t *command = json_array();
    CommandLine words = found ? cc_command_line(&cc, e->arena) : (CommandLine){0};
    LIST_EACH (each, words) {
        const char *word = *each;
        json_array_append_new(command, report_string(e->arena, word));
        e->debug_compiler |= strcmp(word, "-O0") == 0 || strcmp(word, "-Og") == 0 ||
                             strncmp(word, "-fsanitize=", 11) == 0 || strcmp(word, "-pg") == 0 ||
                             strcmp(word, "--coverage") == 0;
    }
    return json_pack("{ss ss so so}", "eaves_version", eaves_version(), "eaves_build",
                     embedded_source_hash, "cc", command, "cc_version",
                     report_string(e->arena, found ? ask(e->arena, &cc, "--version") : NULL));
}

// clang's own if the compiler has it, and otherwise gcc's. NULL on failure.
static const char *find_runtime(Experiment *e, const char *clang_name, const char *gcc_name) {
    CCompiler cc;
    struct utsname system;
    if (!cc_find(&cc, e->diag) || uname(&system) != 0)
        return NULL;
    const char *names[] = {
        arena_format(e->arena, "libclang_rt.%s-%s.so", clang_name, system.machine),
        arena_format(e->arena, "libclang_rt.%s.so", clang_name), gcc_name};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path =
            ask(e->arena, &cc, arena_format(e->arena, "-print-file-name=%s", names[i]));
        if (*path == '/')
            return path;
    }
    diag_fail(
        e->diag, EAVES_ERROR_COMPILER,
        "the C compiler '%s' has no %s; install its sanitizers, or set CC to one that has them",
        cc.arguments, gcc_name);
    return NULL;
}

// AddressSanitizer replaces malloc, so its runtime cannot be added to a process that has started.
static bool admit_address(Experiment *e) {
    if (dlsym(RTLD_DEFAULT, "__asan_init"))
        return true;
    const char *runtime = find_runtime(e, "asan", "libasan.so");
    if (runtime && e->request->restart)
        e->request->restart(e->request->restart_state, runtime);
    return diag_fail(e->diag, EAVES_ERROR_UNSUPPORTED,
                     "AddressSanitizer must be there when the process starts: run it with "
                     "LD_PRELOAD=%s",
                     runtime ? runtime : "");
}

static bool admit_undefined(Experiment *e) {
    if (dlsym(RTLD_DEFAULT, "__ubsan_handle_add_overflow_abort"))
        return true;
    const char *runtime = find_runtime(e, "ubsan_standalone", "libubsan.so");
    return runtime && (dlopen(runtime, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE) ||
                       diag_fail(e->diag, EAVES_ERROR_COMPILER, "cannot load %s", dlerror()));
}

bool toolchain_admit_sanitizers(Experiment *e) {
    int sanitizers = e->request->sanitizers;
    return (!(sanitizers & SANITIZE_ADDRESS) || admit_address(e)) &&
           (!(sanitizers & SANITIZE_UNDEFINED) || admit_undefined(e));
}
