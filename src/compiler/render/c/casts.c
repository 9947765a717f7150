// Casts to and from the narrow types: a C function for each, written from its recipe.
#include "compiler/render/c/internal.h"

#include "compiler/graph/recipe.h"

static const char *function_name(const Renderer *r, DType from, DType to, bool vector) {
    return arena_format(r->arena, "%s_to_%s%s", dtype_info(from)->name, dtype_info(to)->name,
                        vector ? "v" : "");
}

const char *c_narrow_cast(Renderer *r, DType from, DType to, bool vector) {
    bool spelt = vector == r->target->vector_types;
    if (spelt && from == DTYPE_F16 && r->target->widen_f16)
        return r->target->widen_f16;
    if (spelt && to == DTYPE_F16 && r->target->narrow_f16)
        return r->target->narrow_f16;
    r->casts[from][to][vector] = true;
    return arena_format(r->arena, "%s($0)", function_name(r, from, to, vector));
}

static void append_cast(Renderer *r, Text *text, DType from, DType to, bool vector) {
    Recipe *recipe = ARENA_NEW(r->arena, Recipe, 1);
    recipe_build_cast(from, to, recipe);
    Reg *regs = ARENA_NEW(r->arena, Reg, recipe->count);
    text_printf(text, "\n%s %s %s(%s v0) {\n", c_helper(r, vector), c_type(r, to, vector),
                function_name(r, from, to, vector), c_type(r, from, vector));
    for (int s = 0; s < recipe->count; s++) {
        const RecipeValue *step = &recipe->values[s];
        regs[s] = (Reg){.dtype = step->dtype, .constant = step->constant};
        if (step->kind == RECIPE_CONSTANT)
            continue;
        regs[s].name = arena_format(r->arena, "v%d", s);
        regs[s].vector = vector;
        if (step->kind == RECIPE_ARGUMENT)
            continue;
        Stmt stmt = {.kind = STMT_OP, .op = step->op, .result = &regs[s]};
        for (int i = 0; i < op_info(step->op)->arity; i++)
            stmt.operands[i] = &regs[step->operands[i]];
        text_printf(text, "    const %s v%d = %s;\n", c_type(r, step->dtype, vector), s,
                    vector ? c_vector_op(r, &stmt) : c_scalar_op(r, &stmt));
    }
    text_printf(text, "    return v%d;\n}\n", recipe->count - 1);
}

void c_append_casts(Renderer *r, Text *text) {
    for (DType from = 0; from < DTYPE_COUNT; from++)
        for (DType to = 0; to < DTYPE_COUNT; to++)
            for (int vector = 0; vector < 2; vector++)
                if (r->casts[from][to][vector])
                    append_cast(r, text, from, to, vector);
}
