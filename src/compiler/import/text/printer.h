// What the parts of the printer share. printer.c prints tensors, and printer_control.c statements.
#ifndef EAVES_COMPILER_IMPORT_TEXT_PRINTER_H
#define EAVES_COMPILER_IMPORT_TEXT_PRINTER_H

#include "base/text.h"
#include "compiler/graph/graph.h"

// How a node is printed.
typedef struct Entry {
    int uses;
    bool absorbed;         // it is part of its user's dlc.matmul or dlc.relu
    bool hoisted;          // it is used outside its block, and so is printed first
    const char *composite; // "matmul" or "relu", if the node is the last of one
    int number;
} Entry;

typedef struct Printer {
    Text *text;
    const Graph *graph;
    Entry *entries; // by id
    Text formula;   // scratch
    bool has_attributes;
    int value_count, check_count; // printed so far

    Outline outline;
    int depth;             // of blocks
    int *variable_numbers; // the value that stands for each variable at present
    int *settings;         // by symbol: how many control nodes set it
    // The operands of the operation that next opens or ends a block.
    Node *go_on;
    const Node *assignment;
} Printer;

// printer.c

// An operation is printed by these in turn, with its attributes after the first. Its results get
// the next numbers.
void printer_begin(Printer *p, const char *name, int results, int count, Node *const *operands);
void printer_end(Printer *p, int count, Node *const *operands, int result_count,
                 Node *const *results, const char *origin);

// Starts an entry of the operation's dictionary.
void printer_key(Printer *p, const char *key);
void printer_string(Printer *p, const char *name, const char *value);
void printer_integer(Printer *p, const char *name, int value);
void printer_formula(Printer *p, const char *name, Expr e);

// printer_control.c

// Fills in `outline`, `settings` and each entry's `hoisted`.
void printer_survey_control(Printer *p);
// The checks that belong after the first `basic_block` control nodes.
void printer_checks(Printer *p, int basic_block);
void printer_control(Printer *p, const Node *node);

#endif
