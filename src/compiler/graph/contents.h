// The elements of small integer tensors, as expressions of the symbols.
//
// They are worked out on the primitives, so the chains with which models compute shapes need no
// rule per operator.
#ifndef EAVES_COMPILER_GRAPH_CONTENTS_H
#define EAVES_COMPILER_GRAPH_CONTENTS_H

#include "compiler/graph/graph.h"

// Whether the node has a type and a size for which contents are tracked.
bool contents_fit(const Node *node);

// The contents of a node, from those of its operands; NULL if they cannot be told. Where a symbolic
// divisor turns out to be 0, the quotient is unspecified, as in expr.h. If `unwrapped`, an
// element that fits the node's type at typical extents is given as if it always did.
const Expr *contents_find(ExprPool *pool, const Node *node, bool unwrapped);

// The contents of a node that fits, from its row-major data. NULL if a value is beyond i64.
const Expr *contents_from_data(ExprPool *pool, const Node *node, const void *data);

#endif
