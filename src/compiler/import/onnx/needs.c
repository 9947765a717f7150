// What must be known about the inputs before a model can compile. Where an operator cannot do
// without a number, the inputs that it comes from are found, and the caller is asked for them.
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/onnx/importer.h"

// Past this, the number is a result of the model rather than a setting of it.
enum { MAX_VISITS = 1000 };

void need_add(Importer *importer, eaves_need need) {
    const char *key = arena_format(importer->arena, "%d %s", (int)need.kind,
                                   need.kind == EAVES_NEED_DIM ? need.dim : need.input);
    importer->asking = true;
    if (table_get_string(&importer->needs, key))
        return;
    table_put_string(&importer->needs, key, importer);
    LIST_PUSH(importer->arena, importer->model->needs, need);
}

typedef struct Search {
    const Graph *graph;
    Table seen; // nodes and symbols
    LIST(const Node *) pending;
    LIST(eaves_need) needs;
    bool hopeless;
} Search;

static bool first_visit(Search *search, const void *thing) {
    uintptr_t key = (uintptr_t)thing;
    search->hopeless |= search->seen.count > MAX_VISITS;
    if (search->hopeless || table_get(&search->seen, &key, sizeof key))
        return false;
    table_put(&search->seen, &key, sizeof key, search);
    return true;
}

static void want_value(Search *search, const Node *node) {
    if (node->dependence == DEPENDS_ON_RUN && first_visit(search, node))
        LIST_PUSH(search->graph->arena, search->pending, node);
}

static void want_symbol(Search *search, Expr symbol) {
    LIST_EACH (input, search->graph->inputs) {
        for (int d = 0; d < input->node->shape.rank; d++) {
            if (input->node->shape.at[d] == symbol) {
                LIST_PUSH(search->graph->arena, search->needs,
                          (eaves_need){EAVES_NEED_DIM, input->name, d, symbol->name});
                return;
            }
        }
    }
    // It was read during the run, usually just now.
    for (int id = search->graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = search->graph->nodes.items[id];
        if (node->kind == NODE_CONTROL && node->control->kind == CONTROL_EXTENT &&
            node->control->symbol == symbol) {
            want_value(search, node->operands[0]);
            return;
        }
    }
    search->hopeless = true;
}

static void want_expr(Search *search, Expr e) {
    if (!e || !e->has_symbol || !first_visit(search, e))
        return;
    if (e->kind == EXPR_SYMBOL)
        want_symbol(search, e);
    want_expr(search, e->a);
    want_expr(search, e->b);
    for (int i = 0; i < e->term_count; i++)
        want_expr(search, e->terms[i].factor);
}

static void want_index(Search *search, const Index *index) {
    for (int d = 0; d < index->rank; d++)
        want_expr(search, index->at[d]);
}

static void want_input(Search *search, const Node *input) {
    if (shape_is_static(&input->shape) ? node_static_count(input) > MAX_VALUE_ELEMENTS
                                       : input->shape.rank > 1)
        search->hopeless = true;
    LIST_PUSH(search->graph->arena, search->needs,
              (eaves_need){EAVES_NEED_VALUE, search->graph->inputs.items[input->input].name, 0, 0});
}

static void visit(Search *search, const Node *node) {
    if (node->contents) {
        for (int64_t i = 0; i < node_static_count(node); i++)
            want_expr(search, node->contents[i]);
        return;
    }
    if (node->kind == NODE_INPUT && !node_is_generator(node)) {
        want_input(search, node);
        return;
    }
    search->hopeless |= node->kind == NODE_VARIABLE || node_is_generator(node);
    want_index(search, &node->shape);
    if (node->kind == NODE_IOTA)
        want_expr(search, node->iota);
    if (node->kind == NODE_VIEW)
        want_index(search, &node->index);
    if (node->kind == NODE_GATHER)
        want_index(search, &node->gather.index);
    for (int i = 0; i < node->operand_count; i++)
        want_value(search, node->operands[i]);
}

static _Noreturn void ask(Call *c, Search *search, const char *what) {
    while (search->pending.count && !search->hopeless)
        visit(search, search->pending.items[--search->pending.count]);
    call_settle(c);
    if (search->hopeless || !search->needs.count)
        call_refuse(c, "its %s is only known at run time, which is not supported", what);
    Text causes = {.arena = search->graph->arena};
    LIST_EACH (need, search->needs) {
        need_add(c->scope->importer, *need);
        text_append(&causes, causes.length ? ", and on " : "");
        if (need->kind == EAVES_NEED_DIM)
            text_printf(&causes, "a symbolic dimension (%s); bind that with --dim", need->dim);
        else
            text_printf(&causes, "the value of the input '%s'; give that with --value",
                        need->input);
    }
    diag_fail(c->b->diag, EAVES_ERROR_ARGUMENT, "its %s depends on %s", what, text_string(&causes));
    call_abandon(c);
}

void call_need(Call *c, const Node *x, const char *what) {
    Search search = {.graph = c->b->graph, .seen = {.arena = c->b->graph->arena}};
    call_settle(c);
    if (x->dependence != DEPENDS_ON_RUN)
        call_refuse(c, "working out its %s would pass the limit on folding constants", what);
    want_value(&search, x);
    ask(c, &search, what);
}

int64_t call_fixed(Call *c, Expr extent, const char *what) {
    if (expr_is_const(extent))
        return extent->value;
    Search search = {.graph = c->b->graph, .seen = {.arena = c->b->graph->arena}};
    want_expr(&search, extent);
    ask(c, &search, what);
}

// The text of a value.

int64_t need_item_count(const char *text) {
    int64_t count = *text != '\0';
    for (; *text; text++)
        count += *text == ',';
    return count;
}

// Where the number ends; NULL if there is none that the type can hold.
static const char *parse_element(const char *text, DType dtype, Scalar *element) {
    char *end;
    errno = 0;
    if (dtype_is_float(dtype)) {
        locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); // glibc allocates nothing for this one
        *element = scalar_from_double(dtype, strtod_l(text, &end, plain));
        freelocale(plain);
        return end > text ? end : NULL;
    }
    bool is_signed = dtype_info(dtype)->class == CLASS_SIGNED;
    element->u = is_signed ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
    DType wide = is_signed ? DTYPE_I64 : DTYPE_U64;
    bool fits = !errno && (is_signed || *text != '-') &&
                op_evaluate(OP_CAST, wide, dtype, element).u == element->u;
    return end > text && fits ? end : NULL;
}

const void *need_parse_value(Builder *b, const char *text, DType dtype, int64_t count) {
    if (need_item_count(text) != count) {
        diag_fail(b->diag, EAVES_ERROR_ARGUMENT,
                  "it has %" PRId64 " elements, and the value given for it has %" PRId64, count,
                  need_item_count(text));
        return NULL;
    }
    void *data = arena_alloc(b->graph->arena, (size_t)(count * dtype_size(dtype)));
    for (int64_t i = 0; i < count; i++) {
        Scalar element = {0};
        size_t length = strcspn(text, ",");
        if (parse_element(text, dtype, &element) != text + length) {
            diag_fail(b->diag, EAVES_ERROR_ARGUMENT,
                      "the value given for it has '%.*s', which is no %s", (int)length, text,
                      dtype_info(dtype)->name);
            return NULL;
        }
        scalar_store(dtype, data, i, element);
        text += length + 1;
    }
    return data;
}
