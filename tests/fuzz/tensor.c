// A libFuzzer target for tensor files. The bytes are read as .npy, .pb and .bin in turn, as the
// command would read them, and what is read is given to a model.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/error.h"
#include "engine/session/execution.h"
#include "fuzz.h"
#include "tools/measure/feed.h"

#define IDENTITY(type) \
    "func.func @main(%x: tensor<" type ">) -> tensor<" type "> { return %x : tensor<" type "> }"

static const char *const programs[] = {
    IDENTITY("?x?xf32"), IDENTITY("?x3xi64"), IDENTITY("?xi1"),      IDENTITY("bf16"),
    IDENTITY("?xi4"),    IDENTITY("0x?xui8"), IDENTITY("?x?x?xf64"),
};
static const char *const endings[] = {"npy", "pb", "bin"};

// Made once. Each path is a link to the one file in memory.
static struct {
    eaves_model *models[COUNT_OF(programs)];
    int file;
    Path folder, paths[COUNT_OF(endings)];
} fixture;

static void remove_folder(void) {
    file_remove_tree(fixture.folder.text);
}

static bool make_fixture(Diag *diag) {
    eaves_options *options = eaves_options_new();
    bool ok = error_to_diag(eaves_options_set(options, "engine", "interpreter"), diag);
    for (int i = 0; ok && i < COUNT_OF(programs); i++)
        ok = error_to_diag(
            eaves_model_load_bytes(programs[i], strlen(programs[i]), options, &fixture.models[i]),
            diag);
    eaves_options_free(options);
    Path file;
    fixture.file = memfd_create("tensor", 0);
    ok = ok && path_format(&file, diag, "/proc/self/fd/%d", fixture.file) &&
         directory_make_unique(&fixture.folder, P_tmpdir, "eaves-fuzz-", diag) &&
         atexit(remove_folder) == 0;
    for (int i = 0; ok && i < COUNT_OF(endings); i++)
        ok = path_format(&fixture.paths[i], diag, "%s/x.%s", fixture.folder.text, endings[i]) &&
             symlink(file.text, fixture.paths[i].text) == 0;
    return ok;
}

typedef struct Reading {
    Arena arena;
    Diag diag;
    eaves_model *model;
    const char *path;
    eaves_context *context;
} Reading;

static bool read_and_run(void *state) {
    Reading *reading = state;
    Diag *diag = &reading->diag;
    const char *assignment = arena_format(&reading->arena, "x=%s", reading->path);
    Feed feed = feed_new(&reading->arena, diag, &assignment, 1);
    eaves_tensor *input = feed_inputs(&feed, reading->model, false), output;
    if (!input)
        return false;
    // Whatever its shape promises is there to be read.
    size_t size = eaves_tensor_bytes(input);
    arena_copy(&reading->arena, input->data, size);
    if (!error_to_diag(eaves_context_new(reading->model, &reading->context), diag) ||
        !error_to_diag(eaves_context_bind(reading->context, input, &output), diag))
        return false;
    tensor_allocate(&reading->arena, &output);
    return error_to_diag(eaves_context_run(reading->context, input, &output), diag);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    bool ready = (fixture.folder.text[0] || make_fixture(&(Diag){0})) &&
                 ftruncate(fixture.file, (off_t)size) == 0 &&
                 pwrite(fixture.file, bytes, size, 0) == (ssize_t)size;
    assert(ready);
    for (int i = 0; i < COUNT_OF(endings); i++) {
        Reading reading = {.model = fixture.models[size % COUNT_OF(programs)],
                           .path = fixture.paths[i].text};
        if (!arena_guard(&reading.arena, &reading.diag, read_and_run, &reading))
            assert(reading.diag.status != EAVES_OK && reading.diag.status != EAVES_ERROR_INTERNAL &&
                   reading.diag.status != EAVES_ERROR_MEMORY);
        diag_clear(&reading.diag);
        eaves_context_free(reading.context);
        arena_free(&reading.arena);
    }
    return 0;
}
