#include "tools/trace/symbols.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>
#include <sys/stat.h>

#include "tools/trace/order.h"

bool symbols_open(Symbols *symbols, const char *path) {
    struct stat about;
    symbols_close_file(symbols);
    if (path && stat(path, &about) == 0 && S_ISREG(about.st_mode))
        symbols->file = fopen(path, "re");
    return symbols->file;
}

bool symbols_open_elf(Symbols *symbols, const char *path) {
    if (!symbols_open(symbols, path))
        return false;
    elf_version(EV_CURRENT);
    symbols->elf = elf_begin(fileno(symbols->file), ELF_C_READ_MMAP, NULL);
    return elf_kind(symbols->elf) == ELF_K_ELF;
}

void symbols_close_file(Symbols *symbols) {
    dwarf_end(symbols->dwarf);
    elf_end(symbols->elf);
    if (symbols->file)
        fclose(symbols->file);
    symbols->dwarf = NULL;
    symbols->elf = NULL;
    symbols->file = NULL;
    symbols->described = NULL;
}

void symbols_close(Symbols *symbols) {
    symbols_close_file(symbols);
    if (symbols->cxx_library)
        dlclose(symbols->cxx_library);
    symbols->cxx_library = NULL;
}

const char *build_id_text(Arena *arena, BuildId id) {
    char *text = arena_alloc(arena, 2 * MAX_BUILD_ID + 1);
    for (size_t i = 0; i < id.size; i++)
        snprintf(text + 2 * i, 3, "%02x", id.bytes[i]);
    return text;
}

static const char *root_of(const Symbols *symbols) {
    return symbols->options->symfs ? symbols->options->symfs : "";
}

const char *symbols_cached(Symbols *symbols, BuildId id, const char *leaf) {
    const char *home = symbols->options->symfs ? symbols->options->symfs : getenv("HOME");
    if (!id.size || !home)
        return NULL;
    const char *text = build_id_text(symbols->arena, id);
    return arena_format(symbols->arena, "%s/.debug/.build-id/%.2s/%s/%s", home, text, text + 2,
                        leaf);
}

static BuildId build_id_of(Elf *elf) {
    BuildId id = {0};
    const void *bytes;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    if (size > 0)
        memcpy(id.bytes, bytes, id.size = size < MAX_BUILD_ID ? size : MAX_BUILD_ID);
    return id;
}

// Sizes are not compared, since older recordings pad a short id with zeros.
static bool has_build_id(Elf *elf, BuildId id) {
    return !id.size || memcmp(build_id_of(elf).bytes, id.bytes, MAX_BUILD_ID) == 0;
}

static void add_symbol(Symbols *symbols, Binary *binary, const GElf_Sym *entry, const char *name) {
    int type = GELF_ST_TYPE(entry->st_info), binding = GELF_ST_BIND(entry->st_info);
    GElf_Shdr home;
    if (!name || !*name || *name == '$' || entry->st_shndx == SHN_UNDEF ||
        !gelf_getshdr(elf_getscn(symbols->elf, entry->st_shndx), &home))
        return;
    bool code = home.sh_flags & SHF_EXECINSTR && (type == STT_FUNC || type == STT_GNU_IFUNC ||
                                                  (type == STT_NOTYPE && binding != STB_LOCAL));
    if (!code && (type != STT_OBJECT || !entry->st_size || !(home.sh_flags & SHF_WRITE)))
        return;
    // One with no size, from assembly, lasts until the next one or the end of its section.
    Symbol symbol = {.start = entry->st_value,
                     .end = entry->st_size ? entry->st_value + entry->st_size
                                           : home.sh_addr + home.sh_size,
                     .name = arena_copy(symbols->arena, name, strlen(name) + 1),
                     .rank = !entry->st_size * 8 + (*name == '_') * 4 + (binding == STB_LOCAL) * 2 +
                             (binding == STB_WEAK)};
    SymbolList *list = code ? &binary->functions : &binary->variables;
    LIST_PUSH(symbols->arena, *list, symbol);
}

// Takes the symbols of the open file, and notes whether it has source lines.
static void read_sections(Symbols *symbols, Binary *binary, const char *path) {
    Elf *elf = symbols->elf;
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL;
         (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, names, header.sh_name);
        if (name && (!strcmp(name, ".debug_line") || !strcmp(name, ".zdebug_line")))
            binary->debug_path = path;
        if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Sym entry;
        for (int i = 0; gelf_getsym(data, i, &entry); i++)
            add_symbol(symbols, binary, &entry, elf_strptr(elf, header.sh_link, entry.st_name));
    }
}

// Follows the open file to its separate debugging information. The build id alone shows that the
// two belong together.
static void read_debug_file(Symbols *symbols, const Object *object, Binary *binary) {
    Arena *arena = symbols->arena;
    BuildId id = build_id_of(symbols->elf);
    if (!id.size)
        return;
    GElf_Word checksum;
    const char *link = dwelf_elf_gnu_debuglink(symbols->elf, &checksum);
    link = link ? link : "";
    const char *text = build_id_text(arena, id), *root = root_of(symbols);
    int near = (int)(basename(binary->path) - binary->path);
    int far = (int)(basename(object->path) - object->path);
    const char *paths[] = {
        arena_format(arena, "%s/usr/lib/debug/.build-id/%.2s/%s.debug", root, text, text + 2),
        arena_format(arena, "%.*s%s", near, binary->path, link),
        arena_format(arena, "%.*s.debug/%s", near, binary->path, link),
        arena_format(arena, "%s/usr/lib/debug%.*s%s", root, far, object->path, link),
        symbols_cached(symbols, id, "debug"),
    };
    for (int i = 0; i < COUNT_OF(paths) && !binary->debug_path; i++)
        if (symbols_open_elf(symbols, paths[i]) && has_build_id(symbols->elf, id))
            read_sections(symbols, binary, paths[i]);
}

static void read_program(Symbols *symbols, const Object *object, Binary *binary) {
    Arena *arena = symbols->arena;
    bool is_file = object->path[0] == '/';
    const char *paths[] = {
        is_file ? arena_format(arena, "%s%s", root_of(symbols), object->path) : NULL,
        is_file && symbols->options->symfs
            ? arena_format(arena, "%s/%s", root_of(symbols), basename(object->path))
            : NULL,
        symbols_cached(symbols, object->build_id, is_file ? "elf" : "vdso"),
    };
    for (int i = 0; i < COUNT_OF(paths) && !binary->path; i++) {
        if (!symbols_open_elf(symbols, paths[i]))
            continue;
        if (has_build_id(symbols->elf, object->build_id))
            binary->path = paths[i];
        else
            binary->mismatch = paths[i];
    }
    if (!binary->path)
        return;
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(symbols->elf, i, &header); i++)
        if (header.p_type == PT_LOAD)
            LIST_PUSH(arena, binary->segments,
                      (Segment){header.p_offset, header.p_filesz, header.p_vaddr});
    read_sections(symbols, binary, binary->path);
    if (!binary->debug_path)
        read_debug_file(symbols, object, binary);
}

static int by_start(const void *left, const void *right) {
    const Symbol *a = left, *b = right;
    return ORDER(a->start, b->start, ORDER(a->rank, b->rank, strcmp(a->name, b->name)));
}

void symbols_settle(SymbolList *list) {
    SORT(*list, by_start);
    int kept = 0;
    LIST_EACH (symbol, *list)
        if (!kept || list->items[kept - 1].start != symbol->start)
            list->items[kept++] = *symbol;
    list->count = kept;
}

uint64_t symbols_translate(Symbols *symbols, const Mapping *mapping, uint64_t pc) {
    Object *object = mapping->object;
    bool kernel = is_kernel_image(object);
    if (!object->binary) {
        object->binary = ARENA_NEW(symbols->arena, Binary, 1);
        (kernel ? symbols_read_kernel : read_program)(symbols, object, object->binary);
        symbols_close_file(symbols);
        symbols_settle(&object->binary->functions);
        symbols_settle(&object->binary->variables);
    }
    const Binary *binary = object->binary;
    if (kernel) // it moves at each boot, and its mapping's offset tells where its anchor then was
        return binary->anchor && mapping->file_offset ? pc - mapping->file_offset + binary->anchor
                                                      : pc;
    uint64_t offset = pc - mapping->start + mapping->file_offset;
    LIST_EACH (segment, binary->segments)
        if (offset - segment->offset < segment->size)
            return offset - segment->offset + segment->address;
    return offset;
}

Symbol *symbol_at(const SymbolList *list, uint64_t address) {
    int low = 0, high = list->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (list->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && address < list->items[low - 1].end ? &list->items[low - 1] : NULL;
}

// Opened and not linked, since nothing else in Eaves needs C++.
static char *demangle(Symbols *symbols, const char *name) {
    if (!symbols->cxx_sought)
        symbols->cxx_library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_LOCAL);
    symbols->cxx_sought = true;
    char *(*cxa_demangle)(const char *, char *, size_t *, int *) =
        symbols->cxx_library ? dlsym(symbols->cxx_library, "__cxa_demangle") : NULL;
    return cxa_demangle ? cxa_demangle(name, NULL, NULL, NULL) : NULL;
}

const char *symbol_name(Symbols *symbols, Symbol *symbol) {
    if (symbol && !symbol->readable) {
        char *plain = strncmp(symbol->name, "_Z", 2) == 0 ? demangle(symbols, symbol->name) : NULL;
        symbol->readable = plain ? arena_format(symbols->arena, "%s", plain) : symbol->name;
        free(plain);
    }
    return symbol ? symbol->readable : NULL;
}
