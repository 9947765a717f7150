// An NVRTC whose "cubin" is a shared object: the source, compiled by g++ over prelude.h. Sources
// and results are kept in SIM_CACHE, by a hash of all that went into them.
#include "driver.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define IDENTIFIER "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

typedef struct Bytes {
    char *data;
    size_t size;
} Bytes;

struct NvrtcProgram {
    char *source;
    Bytes log, cubin;
};

static const int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

// The sanitizers' libraries are left out, for access.c.
static const char *const command[] = {
    "g++",
    "-xc++",
    "-std=c++17",
    "-O1",
    "-pipe",
    "-fPIC",
    "-fno-plt",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fsigned-char",
    "-Werror=narrowing",
    "-Werror=return-type",
    "-nostdinc",
    "-include",
    (SIM_SOURCES "/prelude.h"),
    "-fsanitize=thread,alignment,bounds,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize=shift-exponent,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    "-shared",
    "-nostdlib",
    "-s",
    "-Wl,-z,defs",
#ifdef __x86_64__
    "-march=x86-64-v3",
#endif
};
enum { COMMAND_WORDS = sizeof command / sizeof *command };

static Bytes read_file(const char *path) {
    Bytes bytes = {0};
    struct stat status;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return bytes;
    fstat(fileno(file), &status);
    bytes.data = calloc(status.st_size + 1, 1);
    bytes.size = fread(bytes.data, 1, status.st_size, file);
    fclose(file);
    return bytes;
}

// `at` is in a kernel's heading, which ends `[__launch_bounds__(THREADS, ...)] NAME(`.
static void write_entry(FILE *out, const char *at) {
    long threads = MAX_THREADS;
    const char *bounds = strstr(at, "__launch_bounds__("), *end = strchr(at, '(');
    if (bounds && bounds < end) {
        threads = strtol(end + 1, NULL, 10);
        threads = threads ? threads : MAX_THREADS;
        end = strchr(strchr(end, ')'), '(');
    }
    const char *name = end;
    while (strchr(IDENTIFIER, name[-1]))
        name--;
    fprintf(out, "SIM_ENTRY(%.*s, %ld)\n", (int)(end - name), name, threads);
}

static bool is_in_comment(const char *source, const char *at) {
    while (at > source && at[-1] != '\n' && strncmp(at, "//", 2) != 0)
        at--;
    return strncmp(at, "//", 2) == 0;
}

static Bytes complete_source(const char *source, const char *architecture) {
    Bytes whole;
    FILE *out = open_memstream(&whole.data, &whole.size);
    fprintf(out, "%s\nSIM_EXPORT const char sim_architecture[] = \"%s\";\n", source, architecture);
    fputs("const unsigned sim_shared_start = SIM_SHARED_START;\n", out);
    if (strcmp(architecture, "90a") == 0)
        fputs("const int sim_needs_sm_90a = 0;\n", out);
    fputs("namespace eaves {\n", out);
    for (const char *at = source; (at = strstr(at, "__global__")); at++)
        if (!is_in_comment(source, at))
            write_entry(out, at);
    fputs("}\n", out);
    fclose(out);
    return whole;
}

static XXH64_hash_t key_of(Bytes source) {
    XXH64_hash_t key = XXH64(source.data, source.size, 0);
    for (int i = 0; i < COMMAND_WORDS; i++)
        key = XXH64(command[i], strlen(command[i]), key);
    const char *headers[] = {SIM_SOURCES "/prelude.h", SIM_SOURCES "/kernel_abi.h"};
    for (int i = 0; i < 2; i++) {
        Bytes header = read_file(headers[i]);
        key = XXH64(header.data, header.size, key);
        free(header.data);
    }
    return key;
}

static bool run_compiler(const char *source, const char *output, const char *log) {
    const char *rest[] = {source, "-xnone", SIM_LIBCUDA, "-lm", "-lc", "-o", output, NULL};
    const char *words[COMMAND_WORDS + sizeof rest / sizeof *rest];
    memcpy(words, command, sizeof command);
    memcpy(words + COMMAND_WORDS, rest, sizeof rest);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0666);
    pid_t child;
    int status = posix_spawnp(&child, words[0], &actions, NULL, (char **)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0)
        fprintf(stderr, "simulated GPU: cannot run %s: %s\n", words[0], strerror(status));
    return status == 0 && waitpid(child, &status, 0) == child && status == 0;
}

typedef struct Name {
    char text[sizeof SIM_CACHE + 64];
} Name;

// A file in the cache. With `own`, no other thread has the same name.
static Name name_of(XXH64_hash_t key, const char *ending, bool own) {
    Name name;
    snprintf(name.text, sizeof name.text, own ? "%s/%016llx.%s.%d" : "%s/%016llx.%s", SIM_CACHE,
             (unsigned long long)key, ending, gettid());
    return name;
}

static void build(nvrtcProgram program, Bytes source, XXH64_hash_t key) {
    Name draft = name_of(key, "cu", true), path = name_of(key, "cu", false);
    Name output = name_of(key, "so", true), log = name_of(key, "log", true);
    mkdir(SIM_CACHE, 0777);
    FILE *file = fopen(draft.text, "we");
    if (!file)
        return;
    fwrite(source.data, 1, source.size, file);
    fclose(file);
    rename(draft.text, path.text);
    if (run_compiler(path.text, output.text, log.text)) {
        program->cubin = read_file(output.text);
        rename(output.text, name_of(key, "so", false).text);
    }
    program->log = read_file(log.text);
    unlink(log.text);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    static const char prefix[] = "--gpu-architecture=sm_";
    const char *architecture = NULL;
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], prefix, sizeof prefix - 1) == 0)
            architecture = options[i] + sizeof prefix - 1;
    if (!architecture)
        return NVRTC_ERROR_INVALID_OPTION;
    Bytes source = complete_source(program->source, architecture);
    XXH64_hash_t key = key_of(source);
    program->cubin = read_file(name_of(key, "so", false).text);
    if (!program->cubin.data)
        build(program, source, key);
    free(source.data);
    return program->cubin.data ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

// No real release has this number, so a cache never gives simulated code to a real GPU.
nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 12;
    *minor = 99;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult error) {
    return error == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION"
           : error                          ? "NVRTC_ERROR_INVALID_OPTION"
                                            : "NVRTC_SUCCESS";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof architectures / sizeof *architectures;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supported) {
    memcpy(supported, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names) {
    (void)name, (void)headers, (void)header_names;
    if (header_count)
        return NVRTC_ERROR_INVALID_OPTION;
    *program = calloc(1, sizeof **program);
    (*program)->source = strdup(source);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    free((*program)->source);
    free((*program)->log.data);
    free((*program)->cubin.data);
    free(*program);
    *program = NULL;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    *size = program->log.size + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    memcpy(log, program->log.data ? program->log.data : "", program->log.size + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    *size = program->cubin.size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    memcpy(cubin, program->cubin.data, program->cubin.size);
    return NVRTC_SUCCESS;
}
