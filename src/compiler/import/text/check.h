// What the files that read the `check` dialect share. workloads.h has what they make.
#ifndef EAVES_COMPILER_IMPORT_TEXT_CHECK_H
#define EAVES_COMPILER_IMPORT_TEXT_CHECK_H

#include "compiler/import/text/syntax.h"

// What a %name stands for: one parameter, or some tensors.
typedef struct CaseName {
    bool parameter;
    int first, count;
} CaseName;

typedef struct CaseReader {
    Parser *p;
    Lexer *lexer;
    Case *made;
    Table names;
    int64_t least[MAX_CASE_PARAMETERS]; // each parameter's lowest value
} CaseReader;

// After a failure each of these gives a valid value that means nothing.

// check_types.c
CaseNumber parse_case_number(Lexer *lexer);
int64_t parse_case_integer(Lexer *lexer);
const CaseName *parse_case_use(CaseReader *r, bool parameter);
CaseType parse_case_type(CaseReader *r);
// How a tensor type ends, such as "f32>".
const char *case_elements_text(Arena *arena, DType dtype);
// With DYNAMIC for each extent that is a parameter.
TensorType case_type_erase(const CaseType *type);
// Whether one tensor could have both types.
bool case_type_fits(const CaseType *type, const TensorType *other);

// check_parameters.c

// Reads what follows the name of an operation, if it is that of a parameter.
bool parse_parameter(CaseReader *r, const char *operation, const char *at, const char *value);

#endif
