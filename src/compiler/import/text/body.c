// A function's operations, built one after another. Calls are inlined.
#include <string.h>

#include "compiler/import/text/dialect.h"

void body_locate_error(Translator *t, const char *at, const char *prefix) {
    if (builder_failed(&t->b) && !t->p->lexer.located)
        lex_locate_error(&t->p->lexer, at, prefix);
}

bool operands_have_types(const Operation *op, const TypeList *types) {
    bool same = op->operands.count == types->count;
    for (int i = 0; same && i < types->count; i++)
        same = op->operands.items[i].type == types->items[i];
    return same;
}

static void write_schedule(Site *site, Node *result) {
    const Attribute *schedule = site_attribute(site, "schedule", ATTRIBUTE_STRING);
    if (!schedule || builder_failed(site->b))
        return;
    const Lexer *lexer = &site->t->p->lexer;
    graph_write_schedule(site->b->graph, site->worker ? site->worker : result, schedule->string,
                         arena_format(lexer->arena, "%s:%s", lexer->file_name, site->op->place));
}

// Attributes with a dot in their names belong to other tools, and are passed over.
static void refuse_unread_attributes(Site *site) {
    const Attributes *attributes = &site->op->attributes;
    for (int i = 0; i < attributes->count && i < 64 && !builder_failed(site->b); i++) {
        const Attribute *attribute = attributes->items[i];
        if (!(site->attributes_read >> i & 1) && !strchr(attribute->name, '.')) {
            build_fail(site->b, "has no attribute '%s'", attribute->name);
            site->blamed = attribute->at;
        }
    }
}

static const char *origin_of(const Parser *p, const Operation *op) {
    const char *name = op->origin_alias ? table_get_string(&p->locations, op->origin_alias) : NULL;
    return name ? name : op->origin ? op->origin : op->place;
}

Site site_open(Translator *t, Frame *frame, int position) {
    const Operation *op = frame->function->body.items[position];
    Site site = {
        .t = t, .b = &t->b, .frame = frame, .position = position, .op = op, .blamed = op->at};
    site.in = ARENA_NEW(t->p->lexer.arena, Node *, op->operands.count);
    for (int i = 0; i < op->operands.count; i++)
        site.in[i] = frame->values[op->operands.items[i].number];
    t->b.origin = origin_of(t->p, op);
    t->builds_left -= 1 + op->operands.count;
    if (t->builds_left < 0)
        diag_fail(t->b.diag, EAVES_ERROR_UNSUPPORTED,
                  "is in loops that are nested too deeply for their shapes to be worked out within "
                  "the limit");
    return site;
}

void site_close(Site *site) {
    refuse_unread_attributes(site);
    if (builder_failed(site->b))
        body_locate_error(site->t, site->blamed,
                          arena_format(site->t->p->lexer.arena, "'%s' op ", site->op->name));
}

static void build_operation(Site *site) {
    const Operation *op = site->op;
    Node **results = site->frame->values + op->first_result;
    if (op->callee) {
        site_attribute(site, "callee", ATTRIBUTE_SYMBOL);
        Node **returned = body_inline(site->t, op->callee, site->in);
        for (int i = 0; returned && i < op->results.count; i++)
            results[i] = returned[i];
    } else {
        Node *result = dialect_build(site);
        if (op->results.count)
            results[0] = result;
    }
    if (op->results.count)
        write_schedule(site, results[0]);
}

void body_build(Translator *t, Frame *frame, int first, int end) {
    for (int position = first; position < end && !builder_failed(&t->b); position++) {
        Site site = site_open(t, frame, position);
        if (control_opens(site.op))
            position = control_build(&site);
        else
            build_operation(&site);
        site_close(&site);
    }
}

Node **body_inline(Translator *t, const Function *function, Node *const *arguments) {
    Arena *arena = t->p->lexer.arena;
    Frame frame = {function, ARENA_NEW(arena, Node *, function->value_count)};
    for (int i = 0; i < function->signature.inputs.count; i++)
        frame.values[i] = arguments[i];
    int names = t->names.count, last = function->body.count - 1;
    body_build(t, &frame, 0, last);
    control_forget_names(t, names);
    if (builder_failed(&t->b))
        return NULL;
    Site site = site_open(t, &frame, last);
    if (!operands_have_types(site.op, &function->signature.results) || site.op->results.count)
        build_fail(&t->b, "does not give what @%s declares, which is (%s)", function->name,
                   type_list_string(arena, &function->signature.results));
    site_close(&site);
    return builder_failed(&t->b) ? NULL : site.in;
}
