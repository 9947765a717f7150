// The `check` dialect: cases, which make inputs, call functions and say what must come out, and
// benchmarks, which name some of a case's samples (docs/workloads.md).
//
// Nothing here is compiled. The importer resolves the names and checks what it can without a
// sample, and src/tools/bench does the rest.
#ifndef EAVES_COMPILER_IMPORT_TEXT_WORKLOADS_H
#define EAVES_COMPILER_IMPORT_TEXT_WORKLOADS_H

#include "compiler/graph/graph.h"

// A case has at most this many parameters, and one parameter at most this many values.
enum { MAX_CASE_PARAMETERS = 64, MAX_PARAMETER_VALUES = 1 << 16 };

typedef enum ParameterKind { PARAMETER_CHOICE, PARAMETER_RANGE, PARAMETER_SEED } ParameterKind;

typedef struct Parameter {
    ParameterKind kind;
    const char *name;  // what a benchmark calls it
    const char *value; // its %name
    const char *type;  // "index", "i32" or "i64"
    int count;
    const int64_t *choices; // NULL unless it is a choice
    int64_t first, step;    // of the others. A step of 0 doubles the value
} Parameter;

// In [0, count).
int64_t parameter_value(const Parameter *parameter, int position);

enum { LITERAL = -1 };

// An extent or a seed. The extent `?` is the literal -1.
typedef struct CaseInteger {
    int parameter; // or LITERAL
    int64_t literal;
} CaseInteger;

typedef struct CaseType {
    DType dtype;
    int rank;
    CaseInteger dims[EAVES_MAX_RANK];
} CaseType;

typedef struct CaseTensor {
    const char *name; // as a use spells it, without the '%'
    CaseType type;
} CaseTensor;

// A number whose type is that of a tensor's elements.
typedef struct CaseNumber {
    const char *text;
    double real;
    bool whole; // it is written as an integer, and `integer` holds it exactly
    int64_t integer;
} CaseNumber;

// enum, name
#define ACTION_KINDS(ROW)                                \
    ROW(ACTION_FILL, "check.generate.fill")              \
    ROW(ACTION_IOTA, "check.generate.iota")              \
    ROW(ACTION_UNIFORM, "check.generate.random.uniform") \
    ROW(ACTION_READ, "check.file.read.npy")              \
    ROW(ACTION_CALL, "func.call")                        \
    ROW(ACTION_ORACLE, "check.oracle.call")              \
    ROW(ACTION_BITWISE, "check.expect.bitwise")          \
    ROW(ACTION_CLOSE, "check.expect.close")

#define ACTION_ENUM(id, name) id,
typedef enum ActionKind { ACTION_KINDS(ACTION_ENUM) ACTION_KIND_COUNT } ActionKind;
#undef ACTION_ENUM

const char *action_name(ActionKind kind);

// An operation of a case that makes or tests tensors.
typedef struct Action {
    ActionKind kind;
    const char *at;     // in the source, which may be gone once the import ends
    const char *place;  // "FILE:LINE:COLUMN"
    LIST(int) operands; // tensors. An expectation has the actual one, and then the expected
    int first_result, result_count;
    // fill: the value. iota: offset, step. uniform: low, high. close: atol, rtol.
    CaseNumber numbers[2];
    CaseInteger seed;
    const char *target; // a callee, or a file as it is written
    bool interpreted;   // the oracle is the interpreter, and not the unoptimised build
} Action;

typedef struct Case {
    const char *name;
    LIST(const char *) devices; // each is required
    LIST(Parameter) parameters;
    LIST(CaseTensor) tensors;
    LIST(Action) actions;
} Case;

typedef struct Assignment {
    const char *name;
    const char *at;
    int64_t value;
    int parameter;
} Assignment;

typedef struct Benchmark {
    const char *name;
    const char *case_name, *case_at;
    const Case *measured;
    LIST(Assignment) assignments;
} Benchmark;

typedef struct NamedGraph {
    const char *name;
    Graph *graph; // sorted
} NamedGraph;

// Starts zeroed.
typedef struct Workloads {
    LIST(Case *) cases;
    LIST(Benchmark) benchmarks;
    LIST(NamedGraph) functions; // if there are cases: the entry, and those that they call
} Workloads;

#endif
