// The kernel's symbols, from a copy of /proc/kallsyms.
#include <stdlib.h>

#include "tools/trace/symbols.h"

static bool is_running_here(Symbols *symbols, BuildId id) {
    uint8_t notes[4096];
    if (!id.size || !symbols_open(symbols, "/sys/kernel/notes"))
        return false;
    return memmem(notes, fread(notes, 1, sizeof notes, symbols->file), id.bytes, id.size);
}

static void read_list(Symbols *symbols, const char *anchor, Binary *binary) {
    enum { LONGEST_FUNCTION = 1 << 20 }; // the list gives no sizes
    char line[1024];
    while (fgets(line, sizeof line, symbols->file)) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16); // 0 to a reader without privilege
        if (!address || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
            continue;
        char *name = rest + 3;
        name[strcspn(name, " \t\r\n")] = '\0';
        if (strcmp(name, anchor) == 0)
            binary->anchor = address;
        if (strchr("tTwW", rest[1]) && *name != '$')
            LIST_PUSH(symbols->arena, binary->functions,
                      (Symbol){address, address + LONGEST_FUNCTION,
                               arena_format(symbols->arena, "%s", name), NULL, *name == '_'});
    }
}

void symbols_read_kernel(Symbols *symbols, const Object *object, Binary *binary) {
    const TraceOptions *options = symbols->options;
    const char *paths[] = {
        options->kallsyms,
        options->symfs ? arena_format(symbols->arena, "%s/proc/kallsyms", options->symfs) : NULL,
        symbols_cached(symbols, object->build_id, "kallsyms"),
        is_running_here(symbols, object->build_id) ? "/proc/kallsyms" : NULL,
    };
    for (int i = 0; i < COUNT_OF(paths) && !binary->path; i++) {
        if (symbols_open(symbols, paths[i]))
            read_list(symbols, strchr(object->path, ']') + 1, binary);
        binary->path = binary->functions.count ? paths[i] : NULL;
    }
}
