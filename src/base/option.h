// Options as tables, and the one parser of their values.
//
// A row describes an option and says where its value goes in a struct, the table's *target*:
//
//     {"batch-size", OPTION_INTEGER, OPTION_FIELD(Request, batch_size), .syntax = "N",
//      .least = 1, .most = 1e6, .by_default = "1", .help = "operations in a batch"}
//
// The C and Python APIs set options by the row's name. The command line puts dashes before that
// name, and prints its help, manual page and completions from the same rows.
#ifndef EAVES_BASE_OPTION_H
#define EAVES_BASE_OPTION_H

#include <float.h>

#include "base/arena.h"

// How a value is written, and the type of the field that takes it.
typedef enum OptionKind {
    OPTION_FLAG,    // "true", "false", "1" or "0"; nothing on a command line. Any integer type
    OPTION_INTEGER, // digits, from `least` to `most`. Any integer type
    OPTION_REAL,    // a decimal number, from `least` to `most`. A double
    OPTION_CHOICE,  // one of `choices`. Its index, in any integer type
    OPTION_STRING,  // any text but the empty one. A const char *
    OPTION_STRINGS, // the same, and it may be repeated. A StringList
    OPTION_FILES,   // NAME=FILE, and it may be repeated. A StringList
    OPTION_CUSTOM,  // whatever `parse` accepts
} OptionKind;

typedef LIST(const char *) StringList;

typedef struct OptionText {
    const char *key, *value;
} OptionText;
typedef LIST(OptionText) OptionTexts;

typedef struct OptionValue OptionValue;

typedef struct Option {
    const char *name;
    OptionKind kind;
    size_t offset, size; // of the field; see OPTION_FIELD

    const char *syntax;         // as help shows it, such as "FILE". If NULL, help lists `choices`
    const char *const *choices; // ends with NULL
    double least, most;
    // The default, written as a user would. If the row has `parse`, this only describes what the
    // zeroed target means.
    const char *by_default;
    const char *help;
    const char *alias; // another spelling on a command line, with its dashes

    bool (*check)(const char *text, Diag *diag); // a further test of the value, before it is stored
    bool (*parse)(const OptionValue *value);     // reads and stores the value, in place of the kind
    bool unrecorded;                             // it is left out of the target's history
} Option;

#define OPTION_FIELD(Type, field) \
    .offset = offsetof(Type, field), .size = sizeof(((Type *)0)->field)
#define OPTION_CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
// A `least` that allows every positive number.
#define OPTION_ABOVE_ZERO DBL_TRUE_MIN

typedef struct OptionTable {
    const Option *rows; // ends with a zeroed row
    size_t target_size;
    const char *unknown; // begins the error for a name with no row, as in "a trace has no option"
    size_t history;      // if not 0, the offset of OptionTexts that record each value that is set
    bool one_dash;       // help spells the names as -name, and not --name
} OptionTable;

// A value on its way into a target. What the target keeps of it is allocated in `arena`.
struct OptionValue {
    const Option *option;
    const char *name; // as the user spelt it, for errors
    const char *text;
    void *target;
    Arena *arena;
    Diag *diag;
};

// Gives a zeroed target its defaults. Allocates nothing.
void option_set_defaults(const OptionTable *table, void *target);

// Both work under a guard on the arena, and fail with EAVES_ERROR_ARGUMENT.
MUST_USE bool option_set(const OptionTable *table, void *target, const char *name, const char *text,
                         Arena *arena, Diag *diag);
// For a caller that has found the row itself.
MUST_USE bool option_store(const OptionTable *table, OptionValue value);

// For `parse` functions.

// Fails with "NAME must be WANTED, not 'TEXT'". If `wanted` is NULL, it lists the row's choices.
bool option_refuse(const OptionValue *value, const char *wanted);
// Reads the value as OPTION_INTEGER does.
MUST_USE bool option_read_integer(const OptionValue *value, uint64_t *number);
// Whether `text` is only digits, and at most `most`.
bool option_is_count(const char *text, int64_t most, int64_t *count);
// The index of `text` in a list that ends with NULL, or -1.
int option_find_choice(const char *const *choices, const char *text);
// The parts between commas. There is at least one, and any may be empty.
StringList option_split(Arena *arena, const char *text);

#endif
