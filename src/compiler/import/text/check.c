// Cases: the operations that make tensors, call functions and state expectations.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "compiler/import/text/check.h"

typedef LIST(CaseType) CaseTypes;

static void open_clause(Lexer *lexer, const char *word) {
    lex_expect(lexer, word);
    lex_expect(lexer, "(");
}

// `otherwise` is NULL if the clause must be there.
static CaseNumber parse_number_clause(Lexer *lexer, const char *word, const char *otherwise) {
    if (!lex_accept(lexer, word)) {
        if (otherwise)
            return (CaseNumber){otherwise, *otherwise - '0', true, *otherwise - '0'};
        lex_expect(lexer, word);
    }
    lex_expect(lexer, "(");
    CaseNumber number = parse_case_number(lexer);
    lex_expect(lexer, ")");
    return number;
}

// use ::= `%` name (`#` digits)?
static void parse_operand(CaseReader *r, Action *action) {
    const char *at = lex_here(r->lexer);
    const CaseName *name = parse_case_use(r, false);
    int64_t which = lex_accept(r->lexer, "#") ? lex_count(r->lexer) : 0;
    if (which >= name->count)
        lex_fail(r->lexer, at, "this value has no result #%" PRId64, which);
    grow_program(r->p);
    if (lex_ok(r->lexer))
        LIST_PUSH(r->lexer->arena, action->operands, name->first + (int)which);
}

static void parse_operands(CaseReader *r, Action *action) {
    lex_expect(r->lexer, "(");
    for (int count = 0; lex_next_item(r->lexer, ")", &count);)
        parse_operand(r, action);
}

// types ::= case-type | `(` (case-type (`,` case-type)*)? `)`
static CaseTypes parse_types(CaseReader *r) {
    CaseTypes types = {0};
    if (!lex_accept(r->lexer, "(")) {
        LIST_PUSH(r->lexer->arena, types, parse_case_type(r));
        return types;
    }
    for (int count = 0; lex_next_item(r->lexer, ")", &count); grow_program(r->p))
        LIST_PUSH(r->lexer->arena, types, parse_case_type(r));
    return types;
}

static void check_use(CaseReader *r, int operand, const CaseType *written, const char *at) {
    const CaseTensor *tensor = &r->made->tensors.items[operand];
    TensorType own = case_type_erase(&tensor->type), said = case_type_erase(written);
    if (!case_type_fits(&tensor->type, &said))
        lex_fail(r->lexer, at, "%%%s is used as %s, but has the type %s", tensor->name,
                 tensor_type_string(r->lexer->arena, &said),
                 tensor_type_string(r->lexer->arena, &own));
}

// call   ::= (`func.call` | `call`) `@` name operands `:` types `->` types
// oracle ::= `check.oracle.call` `<` `reference` `>` `callee` `(` `@` name `)`
//            `inputs` operands `:` types `->` types
static CaseTypes parse_call(CaseReader *r, Action *action) {
    Lexer *lexer = r->lexer;
    if (action->kind == ACTION_ORACLE) {
        lex_expect(lexer, "<");
        action->interpreted = true;
        if (!lex_accept(lexer, "reference"))
            lex_expected(lexer, "the oracle 'reference'");
        lex_expect(lexer, ">");
        open_clause(lexer, "callee");
    }
    action->target = lex_name(lexer, '@', "the callee's @name");
    if (action->kind == ACTION_ORACLE) {
        lex_expect(lexer, ")");
        lex_expect(lexer, "inputs");
    }
    parse_operands(r, action);
    lex_expect(lexer, ":");
    const char *at = lex_here(lexer);
    CaseTypes inputs = parse_types(r);
    if (inputs.count != action->operands.count)
        lex_fail(lexer, at, "there are %d operands, but %d types", action->operands.count,
                 inputs.count);
    for (int i = 0; lex_ok(lexer) && i < inputs.count; i++)
        check_use(r, action->operands.items[i], &inputs.items[i], at);
    lex_expect(lexer, "->");
    return parse_types(r);
}

// expectation ::= `check.expect.` word `actual` `(` use `)` `expected` `(` use `)`
//                 (`atol` `(` number `)`)? (`rtol` `(` number `)`)? `:` case-type
static void parse_expectation(CaseReader *r, Action *action) {
    Lexer *lexer = r->lexer;
    for (int i = 0; i < 2; i++) {
        open_clause(lexer, i ? "expected" : "actual");
        parse_operand(r, action);
        lex_expect(lexer, ")");
    }
    for (int i = 0; i < 2 && action->kind == ACTION_CLOSE; i++) {
        const char *at = lex_here(lexer);
        action->numbers[i] = parse_number_clause(lexer, i ? "rtol" : "atol", "0");
        if (!isfinite(action->numbers[i].real) || action->numbers[i].real < 0)
            lex_fail(lexer, at, "a tolerance must be finite, and not negative");
    }
    lex_expect(lexer, ":");
    const char *at = lex_here(lexer);
    CaseType type = parse_case_type(r);
    for (int i = 0; lex_ok(lexer) && i < action->operands.count; i++)
        check_use(r, action->operands.items[i], &type, at);
}

// uniform ::= `seed` `(` (`%` name | integer) `)` `range` `(` number `to` number `)`
static void parse_uniform(CaseReader *r, Action *action) {
    Lexer *lexer = r->lexer;
    open_clause(lexer, "seed");
    action->seed = lex_peek(lexer) == '%' ? (CaseInteger){parse_case_use(r, true)->first, 0}
                                          : (CaseInteger){LITERAL, parse_case_integer(lexer)};
    lex_expect(lexer, ")");
    const char *at = lex_here(lexer);
    open_clause(lexer, "range");
    action->numbers[0] = parse_case_number(lexer);
    lex_expect(lexer, "to");
    action->numbers[1] = parse_case_number(lexer);
    lex_expect(lexer, ")");
    double width = action->numbers[1].real - action->numbers[0].real;
    if (!isfinite(width) || width < 0)
        lex_fail(lexer, at, "a range must be finite, and go from low to high");
}

// Also takes 2.0 as an integer.
static bool settle_number(CaseNumber *number, DType dtype, bool is_element) {
    if (dtype_is_float(dtype))
        return !isfinite(number->real) ||
               isfinite(scalar_to_double(dtype, scalar_from_double(dtype, number->real)));
    if (!number->whole && fabs(number->real) <= 0x1p53 && number->real == floor(number->real)) {
        number->whole = true;
        number->integer = (int64_t)number->real;
    }
    return number->whole &&
           (!is_element ||
            scalar_to_double(dtype, scalar_from_double(dtype, number->real)) == number->real);
}

// The type of a tensor that is generated or read.
static CaseTypes parse_source_type(CaseReader *r, Action *action) {
    Lexer *lexer = r->lexer;
    lex_expect(lexer, ":");
    const char *at = lex_here(lexer);
    CaseType type = parse_case_type(r);
    for (int d = 0; d < type.rank && action->kind != ACTION_READ; d++)
        if (type.dims[d].parameter == LITERAL && type.dims[d].literal == DYNAMIC)
            lex_fail(lexer, at, "a generated tensor's extents must be numbers or [%%parameters]");
    for (int i = 0; i < 2 && action->numbers[i].text; i++)
        if (!settle_number(&action->numbers[i], type.dtype, action->kind != ACTION_IOTA || !i))
            lex_fail(lexer, action->at, "'%.40s' is not a value that %s can hold",
                     action->numbers[i].text, dtype_info(type.dtype)->name);
    CaseTypes types = {0};
    LIST_PUSH(lexer->arena, types, type);
    return types;
}

// Gives the types of its results.
//
// fill ::= `check.generate.fill` `value` `(` number `)` `:` case-type
// iota ::= `check.generate.iota` (`offset` `(` number `)`)? (`step` `(` number `)`)? `:` case-type
// read ::= `check.file.read.npy` `path` `(` string `)` `:` case-type
static CaseTypes parse_action(CaseReader *r, Action *action) {
    Lexer *lexer = r->lexer;
    switch (action->kind) {
    case ACTION_FILL: action->numbers[0] = parse_number_clause(lexer, "value", NULL); break;
    case ACTION_IOTA:
        action->numbers[0] = parse_number_clause(lexer, "offset", "0");
        action->numbers[1] = parse_number_clause(lexer, "step", "1");
        break;
    case ACTION_UNIFORM: parse_uniform(r, action); break;
    case ACTION_READ:
        open_clause(lexer, "path");
        action->target = lex_string(lexer);
        lex_expect(lexer, ")");
        break;
    case ACTION_CALL:
    case ACTION_ORACLE: return parse_call(r, action);
    case ACTION_BITWISE:
    case ACTION_CLOSE: parse_expectation(r, action); return (CaseTypes){0};
    case ACTION_KIND_COUNT:
        lex_refuse(lexer, action->at, "the operation '%s' is unknown, or not supported in a case",
                   action->target);
        break;
    }
    return parse_source_type(r, action);
}

// requirement ::= `check.requires` `<` `device` `>` `{` `name` `=` string `}`
static void parse_requirement(CaseReader *r, const char *at) {
    Lexer *lexer = r->lexer;
    lex_expect(lexer, "<");
    lex_expect(lexer, "device");
    lex_expect(lexer, ">");
    Attributes attributes = {0};
    parse_dictionary(r->p, &attributes);
    const Attribute *name = attribute_find(r->p, &attributes, "name", ATTRIBUTE_STRING);
    if (!name || attributes.count != 1)
        lex_fail(lexer, at, "'check.requires' op takes one attribute, 'name'");
    else
        LIST_PUSH(lexer->arena, r->made->devices, name->string);
}

static void define(CaseReader *r, const ResultName *result, CaseName name) {
    if (table_get_string(&r->names, result->name))
        lex_fail(r->lexer, result->at, "the value %%%s is defined twice", result->name);
    table_put_string(&r->names, result->name, arena_copy(r->lexer->arena, &name, sizeof name));
}

static void define_results(CaseReader *r, const ResultNames *names, const CaseTypes *types) {
    Arena *arena = r->lexer->arena;
    const CaseType *type = types->items;
    LIST_EACH (result, *names) {
        define(r, result, (CaseName){false, r->made->tensors.count, (int)result->count});
        for (int i = 0; type && i < result->count; i++) {
            const char *name =
                result->count > 1 ? arena_format(arena, "%s#%d", result->name, i) : result->name;
            LIST_PUSH(arena, r->made->tensors, (CaseTensor){name, *type++});
        }
    }
}

// Gives false at the end of the case.
static bool parse_case_operation(CaseReader *r) {
    Lexer *lexer = r->lexer;
    ResultNames names = {0};
    int64_t named = parse_result_names(lexer, &names);
    Action action = {.at = lex_here(lexer), .first_result = r->made->tensors.count};
    if (lex_peek(lexer) == '}')
        lex_fail(lexer, action.at, "a case must end with 'check.return'");
    const char *name = lex_word(lexer, "an operation in its short form");
    name = strcmp(name, "call") == 0 ? action_name(ACTION_CALL) : name;
    bool returns = strcmp(name, "check.return") == 0, is_parameter = false;
    CaseTypes types = {0};
    if (strcmp(name, "check.requires") == 0) {
        parse_requirement(r, action.at);
    } else if (parse_parameter(r, name, action.at, names.count ? names.items[0].name : "")) {
        is_parameter = true;
    } else if (!returns) {
        while (action.kind < ACTION_KIND_COUNT && strcmp(name, action_name(action.kind)) != 0)
            action.kind++;
        action.target = action.kind == ACTION_KIND_COUNT ? name : NULL;
        action.place =
            arena_format(lexer->arena, "%s:%s", lexer->file_name, lex_place(lexer, action.at));
        types = parse_action(r, &action);
        action.result_count = types.count;
        LIST_PUSH(lexer->arena, r->made->actions, action);
    }
    skip_location(r->p);
    grow_program(r->p);
    if (named != types.count + is_parameter)
        lex_fail(lexer, action.at, "'%s' op has %d results, but %" PRId64 " are named", name,
                 types.count + is_parameter, named);
    if (lex_ok(lexer) && is_parameter && names.items)
        define(r, names.items, (CaseName){true, r->made->parameters.count - 1, 1});
    else if (lex_ok(lexer))
        define_results(r, &names, &types);
    return !returns && lex_ok(lexer);
}

// case ::= `check.case` `public`? `@` name `{` case-operation* `check.return` `}`
void parse_case(Parser *p, const char *at) {
    Lexer *lexer = &p->lexer;
    CaseReader r = {p, lexer, ARENA_NEW(lexer->arena, Case, 1), .names = {.arena = lexer->arena}};
    lex_accept(lexer, "public");
    r.made->name = lex_name(lexer, '@', "the case's @name");
    lex_expect(lexer, "{");
    while (parse_case_operation(&r))
        continue;
    if (!lex_accept(lexer, "}"))
        lex_expected(lexer, "'}' after 'check.return'");
    if (table_get_string(&p->cases_by_name, r.made->name))
        lex_fail(lexer, at, "the case @%s is defined twice", r.made->name);
    table_put_string(&p->cases_by_name, r.made->name, r.made);
    LIST_PUSH(lexer->arena, p->workloads.cases, r.made);
}

static bool suits(const Case *made, const Action *call, const Signature *signature) {
    const CaseTensor *tensors = made->tensors.items;
    bool fits = call->operands.count == signature->inputs.count &&
                call->result_count == signature->results.count;
    for (int i = 0; fits && i < call->operands.count; i++)
        fits = case_type_fits(&tensors[call->operands.items[i]].type, signature->inputs.items[i]);
    for (int i = 0; fits && i < call->result_count; i++)
        fits = case_type_fits(&tensors[call->first_result + i].type, signature->results.items[i]);
    return fits;
}

void resolve_cases(Parser *p) {
    Lexer *lexer = &p->lexer;
    LIST_EACH (made, p->workloads.cases) {
        LIST_EACH (action, (*made)->actions) {
            if (!lex_ok(lexer) || (action->kind != ACTION_CALL && action->kind != ACTION_ORACLE))
                continue;
            Function *callee = table_get_string(&p->functions_by_name, action->target);
            if (!callee)
                lex_fail(lexer, action->at, "'%s' op calls @%s, which is not defined",
                         action_name(action->kind), action->target);
            else if (!suits(*made, action, &callee->signature))
                lex_fail(lexer, action->at, "'%s' op does not have the type of @%s: (%s) -> (%s)",
                         action_name(action->kind), callee->name,
                         type_list_string(lexer->arena, &callee->signature.inputs),
                         type_list_string(lexer->arena, &callee->signature.results));
            else
                callee->in_case = true;
        }
    }
}
