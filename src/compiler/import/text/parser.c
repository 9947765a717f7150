// Modules, functions and operations, in their generic and short forms.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/syntax.h"
#include "compiler/import/text/text.h"

// The values that one %name stands for.
typedef struct Definition {
    int first, count;
} Definition;

typedef struct Body {
    Parser *p;
    Lexer *lexer;
    Function *function;
    Table definitions;
    TypeList types; // of each value
} Body;

static bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

const char *type_list_string(Arena *arena, const TypeList *types) {
    Text text = {.arena = arena};
    for (int i = 0; i < types->count; i++) {
        text_append(&text, i ? ", " : "");
        tensor_type_print(&text, types->items[i]);
    }
    return text_string(&text);
}

void skip_location(Parser *p) {
    const char *name = NULL, *alias = NULL;
    parse_optional_location(p, &name, &alias);
}

static void parse_optional_dictionary(Parser *p, Attributes *attributes) {
    if (lex_peek(&p->lexer) == '{')
        parse_dictionary(p, attributes);
}

// properties ::= `<` dictionary `>`
static void parse_optional_properties(Parser *p, Attributes *attributes) {
    if (lex_accept(&p->lexer, "<")) {
        parse_dictionary(p, attributes);
        lex_expect(&p->lexer, ">");
    }
}

void grow_program(Parser *p) {
    if (++p->size > MAX_PROGRAM_SIZE)
        lex_refuse(&p->lexer, lex_here(&p->lexer),
                   "the program has more than the limit of %d operations, operands and results",
                   MAX_PROGRAM_SIZE);
}

// Values.

static void define(Body *body, const char *name, const char *at, Definition definition) {
    if (table_get_string(&body->definitions, name))
        lex_fail(body->lexer, at, "the value %%%s is defined twice", name);
    table_put_string(&body->definitions, name,
                     arena_copy(body->lexer->arena, &definition, sizeof definition));
}

// use ::= `%` name (`#` digits)?
static void parse_use(Body *body, Operation *op) {
    Lexer *lexer = body->lexer;
    const char *at = lex_here(lexer);
    const char *name = lex_name(lexer, '%', "a %value");
    int64_t which = lex_accept(lexer, "#") ? lex_count(lexer) : 0;
    const Definition *definition = table_get_string(&body->definitions, name);
    grow_program(body->p);
    if (!definition) {
        lex_fail(lexer, at, "use of the undefined value %%%s", name);
    } else if (which >= definition->count) {
        lex_fail(lexer, at, "%%%s has no result #%" PRId64, name, which);
    } else if (lex_ok(lexer)) {
        int number = definition->first + (int)which;
        LIST_PUSH(lexer->arena, op->operands, (SsaValue){number, body->types.items[number]});
    }
}

// uses ::= use (`,` use)*
static void parse_uses(Body *body, Operation *op) {
    do
        parse_use(body, op);
    while (lex_accept(body->lexer, ","));
}

// operands ::= `(` uses? `)`
static void parse_operands(Body *body, Operation *op) {
    lex_expect(body->lexer, "(");
    for (int count = 0; lex_next_item(body->lexer, ")", &count);)
        parse_use(body, op);
}

// Holds the operands from `first` on to the types that are written for them at `at`.
static void check_uses(Lexer *lexer, const Operation *op, int first, const TypeList *types,
                       const char *at) {
    if (types->count != op->operands.count - first)
        lex_fail(lexer, at, "expected %d operand types, found %d", op->operands.count - first,
                 types->count);
    for (int i = 0; lex_ok(lexer) && i < types->count; i++)
        if (types->items[i] != op->operands.items[first + i].type)
            lex_fail(lexer, at, "'%s' op operand #%d is written as %s, but its value is a %s",
                     op->name, first + i, tensor_type_string(lexer->arena, types->items[i]),
                     tensor_type_string(lexer->arena, op->operands.items[first + i].type));
}

// typed-uses ::= uses `:` type-list
static void parse_typed_uses(Body *body, Operation *op) {
    int first = op->operands.count;
    parse_uses(body, op);
    lex_expect(body->lexer, ":");
    const char *at = lex_here(body->lexer);
    TypeList types = {0};
    parse_type_list(body->p, &types);
    check_uses(body->lexer, op, first, &types, at);
}

// Operations.

// trailer ::= dictionary? `:` (signature | tensor-type)
// A lone type is that of the result and of every operand.
static void parse_trailer(Body *body, Operation *op) {
    Lexer *lexer = body->lexer;
    parse_optional_dictionary(body->p, &op->attributes);
    lex_expect(lexer, ":");
    const char *at = lex_here(lexer);
    Signature signature = {0};
    if (lex_peek(lexer) == '(') {
        signature = parse_signature(body->p);
    } else {
        parse_result_types(body->p, &signature.results);
        while (signature.inputs.count < op->operands.count)
            LIST_PUSH(lexer->arena, signature.inputs, signature.results.items[0]);
    }
    check_uses(lexer, op, 0, &signature.inputs, at);
    op->results = signature.results;
}

// generic ::= string operands properties? trailer
// plain   ::= word (operands | uses)? properties? trailer
static void parse_plain(Body *body, Operation *op) {
    Lexer *lexer = body->lexer;
    if (lex_peek(lexer) == '(')
        parse_operands(body, op);
    else if (lex_peek(lexer) == '%')
        parse_uses(body, op);
    parse_optional_properties(body->p, &op->attributes);
    if (lex_peek(lexer) == '(')
        lex_refuse(lexer, op->at, "'%s' with a region is not supported", op->name);
    parse_trailer(body, op);
}

static Attribute *parse_bare_attribute(Body *body, Operation *op, const char *name) {
    Attribute *attribute = parse_attribute(body->p);
    attribute->name = name;
    LIST_PUSH(body->lexer->arena, op->attributes, attribute);
    return attribute;
}

// constant ::= (`arith.constant` | `dlc.constant`) dictionary? dense
static void parse_constant(Body *body, Operation *op) {
    parse_optional_dictionary(body->p, &op->attributes);
    const Attribute *value = parse_bare_attribute(body, op, "value");
    if (value->kind == ATTRIBUTE_DENSE)
        LIST_PUSH(body->lexer->arena, op->results, value->dense.type);
    else
        lex_refuse(body->lexer, value->at,
                   "a constant must be a tensor, such as dense<1.0> : tensor<f32>");
}

// structured ::= `linalg.` word dictionary? `ins` `(` typed-uses `)` `outs` `(` typed-uses `)`
//                dictionary? `->` result-types
static void parse_structured(Body *body, Operation *op) {
    parse_optional_dictionary(body->p, &op->attributes);
    for (int group = 0; group < 2; group++) {
        const char *at = lex_here(body->lexer);
        lex_expect(body->lexer, group ? "outs" : "ins");
        lex_expect(body->lexer, "(");
        parse_typed_uses(body, op);
        lex_expect(body->lexer, ")");
        if (op->operands.count != 2 + group)
            lex_fail(body->lexer, at, "'%s' op takes two ins and one outs", op->name);
    }
    parse_optional_dictionary(body->p, &op->attributes);
    lex_expect(body->lexer, "->");
    parse_result_types(body->p, &op->results);
}

// short  ::= return | call | constant | structured | plain
// return ::= (`return` | `func.return`) typed-uses?
// call   ::= (`call` | `func.call`) `@` name operands trailer
static void parse_short(Body *body, Operation *op) {
    if (strcmp(op->name, "func.return") == 0) {
        if (lex_peek(body->lexer) == '%')
            parse_typed_uses(body, op);
    } else if (strcmp(op->name, "func.call") == 0) {
        parse_bare_attribute(body, op, "callee");
        parse_plain(body, op);
    } else if (strcmp(op->name, "arith.constant") == 0 ||
               (strcmp(op->name, "dlc.constant") == 0 && is_name_start(lex_peek(body->lexer)))) {
        parse_constant(body, op);
    } else if (starts_with(op->name, "linalg.")) {
        parse_structured(body, op);
    } else {
        parse_plain(body, op);
    }
}

static void refuse_operation(Lexer *lexer, const char *name, const char *at) {
    if (starts_with(name, "check."))
        lex_refuse(lexer, at,
                   "'%s' is unknown, or belongs elsewhere: a module holds 'check.case' and "
                   "'check.benchmark', and a case the rest",
                   name);
    else
        lex_refuse(lexer, at, "the operation '%s' is unknown, or not supported here", name);
}

// result-names ::= (result (`,` result)* `=`)?
// result       ::= `%` name (`:` digits)?
int64_t parse_result_names(Lexer *lexer, ResultNames *names) {
    int64_t named = 0;
    for (int count = 0; (count || lex_peek(lexer) == '%') && lex_next_item(lexer, "=", &count);) {
        ResultName result = {.at = lex_here(lexer)};
        result.name = lex_name(lexer, '%', "a %value");
        result.count = lex_accept(lexer, ":") ? lex_count(lexer) : 1;
        named += result.count < MAX_PROGRAM_SIZE ? result.count : MAX_PROGRAM_SIZE;
        LIST_PUSH(lexer->arena, *names, result);
    }
    return named;
}

// operation ::= result-names (generic | short) location?
static Operation *parse_operation(Body *body) {
    Lexer *lexer = body->lexer;
    Arena *arena = lexer->arena;
    ResultNames names = {0};
    int64_t named = parse_result_names(lexer, &names);

    Operation *op = ARENA_NEW(arena, Operation, 1);
    op->at = lex_here(lexer);
    op->place = lex_place(lexer, op->at);
    bool generic = lex_peek(lexer) == '"';
    op->name = generic ? lex_string(lexer) : lex_word(lexer, "an operation");
    if (!generic && (strcmp(op->name, "return") == 0 || strcmp(op->name, "call") == 0))
        op->name = arena_format(arena, "func.%s", op->name);
    if (!body->p->knows_operation(op->name))
        refuse_operation(lexer, op->name, op->at);
    if (generic)
        parse_plain(body, op);
    else
        parse_short(body, op);
    parse_optional_location(body->p, &op->origin, &op->origin_alias);
    grow_program(body->p);

    if (names.count && named != op->results.count)
        lex_fail(lexer, op->at, "'%s' op has %d results, but %" PRId64 " are named", op->name,
                 op->results.count, named);
    int next = op->first_result = body->types.count;
    for (int i = 0; lex_ok(lexer) && i < names.count; i++) {
        const ResultName *result = &names.items[i];
        define(body, result->name, result->at, (Definition){next, (int)result->count});
        next += (int)result->count;
    }
    LIST_EACH (type, op->results) {
        grow_program(body->p);
        LIST_PUSH(arena, body->types, *type);
    }
    return op;
}

// Functions.

// arguments ::= `(` (argument (`,` argument)*)? `)`
// argument  ::= `%` name `:` tensor-type dictionary? location?
static void parse_arguments(Body *body) {
    Lexer *lexer = body->lexer;
    Function *function = body->function;
    lex_expect(lexer, "(");
    for (int count = 0; lex_next_item(lexer, ")", &count);) {
        const char *at = lex_here(lexer);
        const char *name = lex_name(lexer, '%', "an argument's %name");
        lex_expect(lexer, ":");
        define(body, name, at, (Definition){body->types.count, 1});
        LIST_PUSH(lexer->arena, body->types, parse_tensor_type(body->p));
        LIST_PUSH(lexer->arena, function->signature.inputs, body->types.items[count - 1]);
        LIST_PUSH(lexer->arena, function->argument_names, name);
        Attributes attributes = {0};
        parse_optional_dictionary(body->p, &attributes);
        LIST_PUSH(lexer->arena, function->argument_attributes, attributes);
        skip_location(body->p);
        grow_program(body->p);
    }
}

// results ::= tensor-type | `(` (tensor-type dictionary? (`,` tensor-type dictionary?)*)? `)`
static void parse_results(Parser *p, Function *function) {
    Lexer *lexer = &p->lexer;
    if (!lex_accept(lexer, "(")) {
        parse_result_types(p, &function->signature.results);
        return;
    }
    for (int count = 0; lex_next_item(lexer, ")", &count);) {
        LIST_PUSH(lexer->arena, function->signature.results, parse_tensor_type(p));
        Attributes attributes = {0};
        parse_optional_dictionary(p, &attributes);
        LIST_PUSH(lexer->arena, function->result_attributes, attributes);
    }
}

// block ::= operation* return `}`
static void parse_block(Body *body) {
    Lexer *lexer = body->lexer;
    Function *function = body->function;
    for (bool returned = false; !returned && lex_ok(lexer);) {
        if (lex_peek(lexer) == '}')
            lex_fail(lexer, lexer->at, "a function must end with 'return'");
        Operation *op = parse_operation(body);
        LIST_PUSH(lexer->arena, function->body, op);
        returned = strcmp(op->name, "func.return") == 0;
    }
    if (!lex_accept(lexer, "}"))
        lex_expected(lexer, "'}' after 'return'");
    function->value_count = body->types.count;
}

static void check_version(Parser *p, const Attributes *attributes) {
    const Attribute *version = attribute_find(p, attributes, "dlc.version", ATTRIBUTE_INTEGER);
    if (version && version->integer != TEXT_FORMAT_VERSION)
        lex_refuse(&p->lexer, version->at,
                   "this is version %" PRId64 " of the text format, and only version %d is known",
                   version->integer, TEXT_FORMAT_VERSION);
}

// head ::= (`attributes` dictionary)? `{`
static void parse_head(Parser *p) {
    Attributes attributes = {0};
    if (lex_accept(&p->lexer, "attributes"))
        parse_dictionary(p, &attributes);
    check_version(p, &attributes);
    lex_expect(&p->lexer, "{");
}

// function ::= `func.func` (`private` | `public` | `nested`)? `@` name arguments (`->` results)?
//              head block
static void parse_short_function(Body *body) {
    Lexer *lexer = body->lexer;
    if (!lex_accept(lexer, "private") && !lex_accept(lexer, "public"))
        lex_accept(lexer, "nested");
    body->function->name = lex_name(lexer, '@', "the function's @name");
    parse_arguments(body);
    if (lex_accept(lexer, "->"))
        parse_results(body->p, body->function);
    parse_head(body->p);
    parse_block(body);
}

// generic-head ::= `(` `)` properties? `(` `{`
static void parse_generic_head(Parser *p, Attributes *attributes) {
    lex_expect(&p->lexer, "(");
    lex_expect(&p->lexer, ")");
    parse_optional_properties(p, attributes);
    lex_expect(&p->lexer, "(");
    lex_expect(&p->lexer, "{");
}

// generic-tail ::= `)` dictionary? `:` signature
static void parse_generic_tail(Parser *p, Attributes *attributes) {
    lex_expect(&p->lexer, ")");
    parse_optional_dictionary(p, attributes);
    check_version(p, attributes);
    lex_expect(&p->lexer, ":");
    parse_signature(p);
}

// The dictionary at `index` of the array called `name`, or an empty one.
static Attributes port_attributes(Parser *p, const Attributes *all, const char *name, int index) {
    const Attribute *array = attribute_find(p, all, name, ATTRIBUTE_ARRAY);
    const Attribute *item = array && index < array->items.count ? array->items.items[index] : NULL;
    return item && item->kind == ATTRIBUTE_DICTIONARY ? item->items : (Attributes){0};
}

// generic-function ::= `"func.func"` generic-head (`^` name arguments? `:`)? block generic-tail
static void parse_generic_function(Body *body) {
    Parser *p = body->p;
    Lexer *lexer = body->lexer;
    Function *function = body->function;
    Attributes all = {0};
    parse_generic_head(p, &all);
    if (lex_peek(lexer) == '^') {
        lex_name(lexer, '^', "a block");
        if (lex_peek(lexer) == '(')
            parse_arguments(body);
        lex_expect(lexer, ":");
    }
    parse_block(body);
    parse_generic_tail(p, &all);

    const Attribute *name = attribute_find(p, &all, "sym_name", ATTRIBUTE_STRING);
    const Attribute *type = attribute_find(p, &all, "function_type", ATTRIBUTE_SIGNATURE);
    if (!name || !type) {
        lex_fail(lexer, function->at, "'func.func' op requires 'sym_name' and 'function_type'");
        return;
    }
    if (!type_lists_equal(&type->signature.inputs, &function->signature.inputs))
        lex_fail(lexer, type->at, "'func.func' op has other arguments than its type says");
    function->name = name->string;
    function->signature.results = type->signature.results;
    for (int i = 0; i < function->argument_attributes.count; i++)
        function->argument_attributes.items[i] = port_attributes(p, &all, "arg_attrs", i);
    for (int i = 0; i < function->signature.results.count; i++)
        LIST_PUSH(lexer->arena, function->result_attributes,
                  port_attributes(p, &all, "res_attrs", i));
}

static void parse_function(Parser *p, const char *at, void (*parse_form)(Body *)) {
    Lexer *lexer = &p->lexer;
    Function *function = ARENA_NEW(lexer->arena, Function, 1);
    *function = (Function){.name = "", .at = at};
    parse_form(&(Body){p, lexer, function, .definitions = {.arena = lexer->arena}});
    if (table_get_string(&p->functions_by_name, function->name))
        lex_fail(lexer, at, "the function @%s is defined twice", function->name);
    table_put_string(&p->functions_by_name, function->name, function);
    LIST_PUSH(lexer->arena, p->functions, function);
}

// Modules.

// alias ::= `#` name `=` (location | attribute)
static void parse_alias(Parser *p) {
    const char *name = lex_name(&p->lexer, '#', "an alias");
    lex_expect(&p->lexer, "=");
    const char *at = lex_here(&p->lexer), *origin = NULL, *alias = NULL;
    parse_optional_location(p, &origin, &alias);
    if (lex_here(&p->lexer) == at)
        table_put_string(&p->aliases, name, parse_attribute(p));
    else if (origin)
        table_put_string(&p->locations, name, (void *)origin);
}

static void parse_item(Parser *p, bool in_module);

// items ::= item* `}`
static void parse_items(Parser *p) {
    while (lex_ok(&p->lexer) && !lex_accept(&p->lexer, "}"))
        parse_item(p, true);
}

// item   ::= alias | (function | generic-function | case | benchmark | module) location?
// module ::= `module` (`@` name)? head items | `"builtin.module"` generic-head items generic-tail
static void parse_item(Parser *p, bool in_module) {
    Lexer *lexer = &p->lexer;
    const char *at = lex_here(lexer);
    if (lex_accept(lexer, "func.func")) {
        parse_function(p, at, parse_short_function);
    } else if (lex_accept(lexer, "\"func.func\"")) {
        parse_function(p, at, parse_generic_function);
    } else if (lex_accept(lexer, "check.case")) {
        parse_case(p, at);
    } else if (lex_accept(lexer, "check.benchmark")) {
        parse_benchmark(p, at);
    } else if (!in_module && (lex_accept(lexer, "module") || lex_accept(lexer, "builtin.module"))) {
        if (lex_peek(lexer) == '@')
            lex_name(lexer, '@', "the module's @name");
        parse_head(p);
        parse_items(p);
    } else if (!in_module && lex_accept(lexer, "\"builtin.module\"")) {
        Attributes attributes = {0};
        parse_generic_head(p, &attributes);
        parse_items(p);
        parse_generic_tail(p, &attributes);
    } else if (lex_peek(lexer) == '#') {
        parse_alias(p);
    } else {
        const char *name = is_name_start(lex_peek(lexer)) ? lex_word(lexer, "") : "";
        lexer->at = at;
        if (strchr(name, '.'))
            refuse_operation(lexer, name, at);
        lex_expected(lexer, in_module ? "'func.func' or '}'" : "'module' or 'func.func'");
    }
    skip_location(p);
}

// program ::= item*
void parse_program(Parser *p) {
    while (!lex_ended(&p->lexer))
        parse_item(p, false);
    resolve_cases(p);
    resolve_benchmarks(p);
}
