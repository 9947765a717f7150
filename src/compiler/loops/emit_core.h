// What the emitter's own files share.
#ifndef EAVES_COMPILER_LOOPS_EMIT_CORE_H
#define EAVES_COMPILER_LOOPS_EMIT_CORE_H

#include "compiler/loops/emit.h"

void emit_append(Emitter *e, Stmt stmt);
// Appends `stmt` with a new result.
const Reg *emit_result(Emitter *e, Stmt stmt, DType dtype, bool vector);
// The same offset, with the parts that outer loops know computed there.
Expr emit_hoist(Emitter *e, Expr offset);

#endif
