// What the operations of a parsed program mean: each is verified as its nodes are built.
#ifndef EAVES_COMPILER_IMPORT_TEXT_DIALECT_H
#define EAVES_COMPILER_IMPORT_TEXT_DIALECT_H

// The dialect mirrors the graph, so some nodes are added as they stand, with no shortcut.
#include "compiler/graph/builder_core.h"
#include "compiler/import/text/syntax.h"

typedef struct Translator {
    Parser *p;
    Builder b;
    Table dimensions;         // name -> its symbol, or the constant that it is bound to
    Table empties;            // the nodes that tensor.empty gave
    LIST(const char *) names; // the dimensions that the open blocks and calls have defined
    int block_depth;
    int64_t builds_left; // how many more operations and operands may be built
    int64_t evaluations; // what the whole program may still spend on proving views in range
} Translator;

// One function being built.
typedef struct Frame {
    const Function *function;
    Node **values; // by number
} Frame;

// One operation being built. Its errors are recorded bare, and the importer gives them a place.
typedef struct Site {
    Translator *t;
    Builder *b;
    Frame *frame;
    int position; // in the function
    const Operation *op;
    Node **in;
    const TensorType *type; // of its result; NULL if it has none
    uint64_t attributes_read;
    const char *blamed; // where its error is
    Node *worker;       // the node that takes its schedule, if that is not its result
} Site;

// body.c
// What the function returns; NULL after a failure.
Node **body_inline(Translator *t, const Function *function, Node *const *arguments);
// The operations from position `first` to just before `end`.
void body_build(Translator *t, Frame *frame, int first, int end);
// Gives a place to an error that the builder recorded.
void body_locate_error(Translator *t, const char *at, const char *prefix);
bool operands_have_types(const Operation *op, const TypeList *types);
// After a failure, the operands may be NULL.
Site site_open(Translator *t, Frame *frame, int position);
// Refuses the attributes that were not read, and gives the operation's error a place.
void site_close(Site *site);

// control.c
// Pairs the operations that open and end blocks, and checks that no value outlives its block.
void control_match(Lexer *lexer, const Function *function);
bool control_opens(const Operation *op);
// Builds an operation that opens a block, up to its `dlc.end`, and gives the position of that.
int control_build(Site *site);
Node *control_extent(Site *site);
// Undefines all but the first `kept` of the translator's names.
void control_forget_names(Translator *t, int kept);

// operations.c
bool dialect_knows(const char *name);
// Any operation but a call, a return, or the start or end of a block. NULL if it has no result.
Node *dialect_build(Site *site);
// The attribute, or NULL. It is an error to leave unread one whose name has no dot.
const Attribute *site_attribute(Site *site, const char *name, AttributeKind kind);
// Likewise, but fails if it is absent. NULL if anything has failed.
const Attribute *site_required(Site *site, const char *name, AttributeKind kind);
int site_integer_within(Site *site, const char *name, int least, int most);
// `x`, with the extents that `type` fixes. `what` names it in the message if they differ.
Node *dialect_conform(Builder *b, Node *x, const TensorType *type, const char *what);
// With DYNAMIC for each symbolic extent.
TensorType dialect_type_of(const Node *node);

// formula.c. Index variables are those of `axes`, and there are none if it is NULL.
Expr site_formula(Site *site, const Attribute *attribute, const Shape *axes);
// A list in square brackets. If `holes`, an item may be `?`, which gives NULL.
Shape site_formulas(Site *site, const Attribute *attribute, const Shape *axes, bool holes);
void formula_print(Text *text, Expr e);

// bounds.c
// Makes sure that `index`, written in the axes of `shape`, is within [0, extent), by a proof or by
// checks before each run, and fails if it is known not to be. False if only a test of each element
// can tell.
bool bounds_require(Translator *t, const Shape *shape, Expr index, Expr extent, int axis);

#endif
