// Source lines, from DWARF.
#include <dwarf.h>

#include "tools/trace/order.h"
#include "tools/trace/symbols.h"

static int by_start(const void *left, const void *right) {
    const CodeUnit *a = left, *b = right;
    return ORDER(a->start, b->start, 0);
}

// libdw finds a unit through .debug_aranges, which clang does not write.
static void list_units(Symbols *symbols, const Binary *binary) {
    symbols->units.count = 0;
    if (symbols_open_elf(symbols, binary->debug_path))
        symbols->dwarf = dwarf_begin_elf(symbols->elf, DWARF_C_READ, NULL);
    symbols->described = binary;
    Dwarf_CU *unit = NULL;
    Dwarf_Die die;
    while (dwarf_get_units(symbols->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0) {
        Dwarf_Addr base, start, end;
        for (ptrdiff_t at = 0; die.addr && (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;)
            if (start) // the linker leaves code that it discards at 0
                LIST_PUSH(symbols->arena, symbols->units, (CodeUnit){start, end, die});
    }
    SORT(symbols->units, by_start);
}

static int against_unit(const void *key, const void *item) {
    const CodeUnit *unit = item;
    uint64_t address = *(const uint64_t *)key;
    return address < unit->start ? -1 : address >= unit->end;
}

static const char *keep_file_name(Symbols *symbols, CodeUnit *unit, const char *file) {
    Dwarf_Attribute attribute;
    const char *directory = dwarf_formstring(dwarf_attr(&unit->die, DW_AT_comp_dir, &attribute));
    bool relative = *file != '/' && directory && *directory == '/';
    char path[4096];
    snprintf(path, sizeof path, "%s%s%s", relative ? directory : "", relative ? "/" : "", file);
    symbols->file_names.arena = symbols->arena;
    char *kept = table_get_string(&symbols->file_names, path);
    if (!kept) {
        kept = arena_format(symbols->arena, "%s", path);
        table_put_string(&symbols->file_names, path, kept);
    }
    return kept;
}

SourceLine symbols_line(Symbols *symbols, const Binary *binary, uint64_t address) {
    SourceLine found = {0};
    if (!binary->debug_path)
        return found;
    if (symbols->described != binary)
        list_units(symbols, binary);
    if (!symbols->units.count)
        return found;
    CodeUnit *unit = bsearch(&address, symbols->units.items, (size_t)symbols->units.count,
                             sizeof *unit, against_unit);
    Dwarf_Line *line = unit ? dwarf_getsrc_die(&unit->die, address) : NULL;
    const char *file = line ? dwarf_linesrc(line, NULL, NULL) : NULL;
    if (file && dwarf_lineno(line, &found.number) == 0 && found.number)
        found.file = keep_file_name(symbols, unit, file);
    return found;
}
