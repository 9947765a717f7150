#include "tools/trace/input.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

const char *temporary_directory(void) {
    const char *directory = getenv("TMPDIR");
    return directory && *directory ? directory : "/tmp";
}

static bool cannot_read(const Input *input) {
    return diag_fail(input->diag, EAVES_ERROR_IO, "cannot read %s: %s", input->name,
                     strerror(errno));
}

static bool copy_stream(Input *input, FileWriter *copy, StartTest *is_wanted) {
    for (;;) {
        ssize_t count = read(input->descriptor, input->window, INPUT_WINDOW);
        if (count <= 0)
            return count == 0 || cannot_read(input);
        if (!file_append(copy, input->window, (size_t)count, input->diag))
            return false;
        bool first = input->size == 0;
        input->size += (uint64_t)count;
        if (first && is_wanted && !is_wanted((Cursor){.at = input->window, .left = (size_t)count}))
            return true;
    }
}

static bool spool(Input *input, StartTest *is_wanted) {
    FileWriter copy = {0};
    if (!path_format(&copy.path, input->diag, "%s/eaves-trace-XXXXXX", temporary_directory()))
        return false;
    copy.descriptor = mkostemp(copy.path.text, O_CLOEXEC);
    if (copy.descriptor < 0)
        return diag_fail(input->diag, EAVES_ERROR_IO,
                         "cannot keep a copy of %s in %s: %s. Set TMPDIR to another directory",
                         input->name, temporary_directory(), strerror(errno));
    unlink(copy.path.text);
    bool ok = copy_stream(input, &copy, is_wanted);
    close(input->descriptor);
    input->descriptor = copy.descriptor;
    return ok;
}

bool input_open(Input *input, const char *path, StartTest *is_wanted, Arena *arena, Diag *diag) {
    bool standard = strcmp(path, "-") == 0;
    *input = (Input){diag, standard ? "the standard input" : arena_format(arena, "%s", path), -1,
                     .window = arena_alloc_block(arena, INPUT_WINDOW)};
    input->descriptor =
        standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat about;
    if (input->descriptor < 0 || fstat(input->descriptor, &about) != 0)
        return cannot_read(input);
    if (S_ISDIR(about.st_mode))
        return diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                         "%s is a directory. If `perf record --threads` made it, record again "
                         "without that option",
                         input->name);
    if (S_ISFIFO(about.st_mode) || S_ISSOCK(about.st_mode))
        return spool(input, is_wanted);
    input->size = (uint64_t)about.st_size;
    return S_ISREG(about.st_mode) ||
           diag_fail(diag, EAVES_ERROR_IO, "%s is neither a file nor a pipe", input->name);
}

void input_close(Input *input) {
    if (input->window && input->descriptor >= 0)
        close(input->descriptor);
    input->window = NULL;
}

static void slide(Input *input, uint64_t offset, size_t size) {
    // A jump is usually from one header to the next, so it reads little ahead.
    bool jumps = offset - input->window_start > input->window_size;
    size_t wanted = jumps && size < 4096 ? 4096 : INPUT_WINDOW;
    input->window_start = offset;
    input->window_size = 0;
    while (input->window_size < size) {
        ssize_t count = pread(input->descriptor, input->window + input->window_size,
                              wanted - input->window_size, (off_t)(offset + input->window_size));
        if (count < 0)
            cannot_read(input);
        if (count == 0)
            diag_fail(input->diag, EAVES_ERROR_IO, "%s shrank while it was read", input->name);
        if (count <= 0)
            return;
        input->window_size += (size_t)count;
    }
}

Cursor input_view(Input *input, uint64_t offset, size_t size) {
    assert(size <= INPUT_WINDOW);
    if (offset >= input->size || diag_failed(input->diag))
        return (Cursor){.at = input->window};
    if (size > input->size - offset)
        size = input->size - offset;
    if (offset < input->window_start || offset + size > input->window_start + input->window_size)
        slide(input, offset, size);
    return (Cursor){.at = input->window + (offset - input->window_start),
                    .left = diag_failed(input->diag) ? 0 : size};
}
