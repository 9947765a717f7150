// A program as it is written, and the parser that reads it. The parser resolves names and checks
// that each use has its value's type. What operations mean is left to dialect.h.
#ifndef EAVES_COMPILER_IMPORT_TEXT_SYNTAX_H
#define EAVES_COMPILER_IMPORT_TEXT_SYNTAX_H

#include "compiler/import/text/lexer.h"
#include "compiler/import/text/workloads.h"

// The most operations, operands and results in a program, with its calls inlined.
enum { MAX_PROGRAM_SIZE = 1 << 21 };

// The extent written `?`.
enum { DYNAMIC = -1 };

// Interned: two types are the same exactly when their pointers are equal.
typedef struct TensorType {
    DType dtype;
    int rank;
    int64_t dims[MAX_RANK];
} TensorType;

typedef LIST(const TensorType *) TypeList;

typedef struct Signature {
    TypeList inputs, results;
} Signature;

typedef enum AttributeKind {
    ATTRIBUTE_UNIT,
    ATTRIBUTE_INTEGER, // `true` and `false` included
    ATTRIBUTE_STRING,
    ATTRIBUTE_SYMBOL,
    ATTRIBUTE_DENSE,
    ATTRIBUTE_ARRAY,
    ATTRIBUTE_DICTIONARY,
    ATTRIBUTE_SIGNATURE,
    ATTRIBUTE_OTHER, // passed over
} AttributeKind;

typedef LIST(struct Attribute *) Attributes;

typedef struct Attribute {
    AttributeKind kind;
    const char *name; // within a dictionary
    const char *at;   // of the value, or of the name if there is no value
    union {
        int64_t integer;
        const char *string; // or a symbol's name
        Attributes items;
        Signature signature;
        struct {
            const TensorType *type;
            const void *data; // row-major
        } dense;
    };
} Attribute;

// An argument or a result of an operation.
typedef struct SsaValue {
    int number; // within its function
    const TensorType *type;
} SsaValue;

typedef struct Operation {
    const char *name;
    const char *at;
    const char *place;        // "LINE:COLUMN"
    const char *origin;       // the name in its location; otherwise NULL
    const char *origin_alias; // the #name of its location; otherwise NULL
    LIST(SsaValue) operands;
    TypeList results;
    int first_result; // the number of that value
    Attributes attributes;
    // Found by the importer.
    const struct Function *callee;
    int partner; // the position of the operation that ends the block which this one opens
} Operation;

typedef struct Function {
    const char *name;
    const char *at;
    Signature signature;
    LIST(const char *) argument_names;
    LIST(Attributes) argument_attributes, result_attributes; // each may be shorter than its types
    LIST(Operation *) body;                                  // ends with its one func.return
    int value_count;                                         // the arguments come first
    // Found by the importer.
    int64_t inlined_size;
    int call_depth;
    bool visiting, called; // by another function
    bool in_case;
} Function;

// A %name before an operation's `=`.
typedef struct ResultName {
    const char *name, *at;
    int64_t count;
} ResultName;

typedef LIST(ResultName) ResultNames;

// Starts zeroed but for the lexer, `knows_operation` and the tables' arenas.
typedef struct Parser {
    Lexer lexer;
    bool (*knows_operation)(const char *name); // others have forms that cannot be guessed
    Table types;
    Table aliases;   // #name -> Attribute
    Table locations; // #name -> the name in that location
    Table functions_by_name;
    LIST(Function *) functions;
    Table cases_by_name, benchmarks_by_name;
    Workloads workloads;
    int64_t size;           // so far, as MAX_PROGRAM_SIZE counts it
    int64_t constant_bytes; // of all dense attributes
    int64_t splat_bytes;    // of those that are written as one element
} Parser;

// After a failure each of these gives a valid value that means nothing.

// attributes.c
const TensorType *parse_tensor_type(Parser *p);
void parse_type_list(Parser *p, TypeList *types);
void parse_result_types(Parser *p, TypeList *types);
Signature parse_signature(Parser *p);
Attribute *parse_attribute(Parser *p);
// Adds to `attributes`.
void parse_dictionary(Parser *p, Attributes *attributes);
// Sets `*name` or `*alias`, if a location is next and has one.
void parse_optional_location(Parser *p, const char **name, const char **alias);
// NULL if it is absent, or of another kind, which is an error.
const Attribute *attribute_find(Parser *p, const Attributes *attributes, const char *name,
                                AttributeKind kind);
bool type_lists_equal(const TypeList *a, const TypeList *b);
void tensor_type_print(Text *text, const TensorType *type);
const char *tensor_type_string(Arena *arena, const TensorType *type);

// dense.c
void parse_dense(Parser *p, Attribute *attribute);

// parser.c
void parse_program(Parser *p);
// Reads up to the `=`, if there is one. Gives the number of results that are named.
int64_t parse_result_names(Lexer *lexer, ResultNames *names);
void skip_location(Parser *p);
// Counts one more towards MAX_PROGRAM_SIZE.
void grow_program(Parser *p);
const char *type_list_string(Arena *arena, const TypeList *types);

// check.c and check_parameters.c. The first two start after the operation's name, which is at `at`.
void parse_case(Parser *p, const char *at);
void parse_benchmark(Parser *p, const char *at);
// Once the whole program is read.
void resolve_cases(Parser *p);
void resolve_benchmarks(Parser *p);

#endif
