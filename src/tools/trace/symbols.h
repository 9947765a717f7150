// Names for addresses: functions, variables and source lines, from the files that were mapped.
//
// A file is used only if it has the build id that the recording gives. Nothing is fetched.
#ifndef EAVES_TOOLS_TRACE_SYMBOLS_H
#define EAVES_TOOLS_TRACE_SYMBOLS_H

#include <elfutils/libdw.h>
#include <stdio.h>

#include "tools/trace/options.h"
#include "tools/trace/tasks.h"

typedef struct Symbol {
    uint64_t start, end;
    const char *name;
    const char *readable; // once symbol_name has been asked
    int rank;             // among names for one address, the least is shown
} Symbol;

typedef LIST(Symbol) SymbolList;

typedef struct Segment {
    uint64_t offset, size, address;
} Segment;

// What was found for an Object.
typedef struct Binary {
    const char *path;       // NULL if nothing was
    const char *debug_path; // of its DWARF, or NULL
    const char *mismatch;   // a file that was passed over for its build id, or NULL
    LIST(Segment) segments;
    SymbolList functions, variables;
    uint64_t anchor; // the kernel's: the address here of the symbol that its mapping is named for
} Binary;

typedef struct CodeUnit {
    uint64_t start, end;
    Dwarf_Die die;
} CodeUnit;

// Starts as {arena, options}. At most one file is open at a time.
typedef struct Symbols {
    Arena *arena;
    const TraceOptions *options;
    FILE *file;
    Elf *elf;
    Dwarf *dwarf;
    const Binary *described; // by `dwarf`
    LIST(CodeUnit) units;
    Table file_names;
    void *cxx_library;
    bool cxx_sought;
} Symbols;

void symbols_close(Symbols *symbols);

// The address that the mapped file gives to `pc`, or else the offset into the file. Sets the
// object's `binary`.
uint64_t symbols_translate(Symbols *symbols, const Mapping *mapping, uint64_t pc);
// NULL if no symbol covers the address.
Symbol *symbol_at(const SymbolList *list, uint64_t address);
// Demangled, where this machine has the C++ library. NULL for NULL.
const char *symbol_name(Symbols *symbols, Symbol *symbol);

typedef struct SourceLine {
    const char *file; // NULL if it is not known; equal names have one address
    int number;
} SourceLine;

// Quick only if it is asked about one binary after another.
SourceLine symbols_line(Symbols *symbols, const Binary *binary, uint64_t address);

const char *build_id_text(Arena *arena, BuildId id);

// Between the module's own files.

// Fails quietly on anything but a regular file.
bool symbols_open(Symbols *symbols, const char *path);
bool symbols_open_elf(Symbols *symbols, const char *path);
void symbols_close_file(Symbols *symbols);
// Sorts the symbols, and keeps one for each address.
void symbols_settle(SymbolList *list);
// The file `leaf` for a build id in perf's cache, or NULL.
const char *symbols_cached(Symbols *symbols, BuildId id, const char *leaf);
void symbols_read_kernel(Symbols *symbols, const Object *object, Binary *binary);

#endif
