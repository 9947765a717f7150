// A case's parameters, and the benchmarks that bind them.
#include <inttypes.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/import/text/check.h"

static bool accept_clause(Lexer *lexer, const char *word) {
    return lex_accept(lexer, word) && lex_expect(lexer, "(");
}

static int64_t parse_integer_clause(Lexer *lexer, const char *word) {
    lex_expect(lexer, word);
    lex_expect(lexer, "(");
    int64_t value = parse_case_integer(lexer);
    lex_expect(lexer, ")");
    return value;
}

// Each of the three gives the number of values, which may be past the limit.

// choice ::= `values` `(` `[` integer (`,` integer)* `]` `)`
static uint64_t parse_choice(Lexer *lexer, Parameter *parameter) {
    LIST(int64_t) choices = {0};
    Table seen = {.arena = lexer->arena};
    lex_expect(lexer, "values");
    lex_expect(lexer, "(");
    lex_expect(lexer, "[");
    for (int count = 0; lex_next_item(lexer, "]", &count) && count <= MAX_PARAMETER_VALUES + 1;) {
        const char *at = lex_here(lexer);
        int64_t value = parse_case_integer(lexer);
        if (table_get(&seen, &value, sizeof value))
            lex_fail(lexer, at, "the value %" PRId64 " is listed twice", value);
        table_put(&seen, &value, sizeof value, parameter);
        LIST_PUSH(lexer->arena, choices, value);
    }
    if (choices.count <= MAX_PARAMETER_VALUES)
        lex_expect(lexer, ")");
    parameter->choices = choices.items;
    return (uint64_t)choices.count;
}

// range ::= `linear`? bounds (`step` `(` integer `)`)? | `po2` bounds
// bounds ::= `bounds` `(` integer `to` integer `)`
static uint64_t parse_range(Lexer *lexer, Parameter *parameter) {
    bool doubles = !lex_accept(lexer, "linear") && lex_accept(lexer, "po2");
    lex_expect(lexer, "bounds");
    lex_expect(lexer, "(");
    int64_t low = parse_case_integer(lexer);
    lex_expect(lexer, "to");
    int64_t high = parse_case_integer(lexer);
    lex_expect(lexer, ")");
    if (doubles) {
        uint64_t count = 0;
        for (int power = 0; power < 63; power++)
            if (INT64_C(1) << power >= low && INT64_C(1) << power <= high && !count++)
                parameter->first = INT64_C(1) << power;
        return count;
    }
    parameter->first = low;
    parameter->step = 1;
    const char *at = lex_here(lexer);
    if (accept_clause(lexer, "step")) {
        parameter->step = parse_case_integer(lexer);
        lex_expect(lexer, ")");
    }
    if (parameter->step < 1)
        lex_fail(lexer, at, "the step must be positive");
    if (!lex_ok(lexer) || high < low)
        return 0;
    uint64_t steps = ((uint64_t)high - (uint64_t)low) / (uint64_t)parameter->step;
    return steps + (steps < UINT64_MAX);
}

// seed ::= `base` `(` integer `)` `count` `(` integer `)`
static uint64_t parse_seed(Lexer *lexer, Parameter *parameter) {
    parameter->first = parse_integer_clause(lexer, "base");
    parameter->step = 1;
    return (uint64_t)greater(parse_integer_clause(lexer, "count"), 0);
}

static int find_parameter(const Case *measured, const char *name) {
    for (int i = 0; i < measured->parameters.count; i++)
        if (strcmp(measured->parameters.items[i].name, name) == 0)
            return i;
    return -1;
}

// Gives the least value.
static int64_t check_values(Lexer *lexer, const Parameter *parameter, const char *at) {
    int64_t least = INT64_MAX;
    for (int i = 0; i < parameter->count; i++) {
        int64_t value = parameter_value(parameter, i);
        if (strcmp(parameter->type, "i32") == 0 && value != (int32_t)value)
            lex_fail(lexer, at, "%" PRId64 " is not a value that i32 can hold", value);
        least = lesser(least, value);
    }
    return least;
}

// parameter ::= `check.param.` (choice | range | seed) (`name` `(` string `)`)?
//               `:` (`index` | `i32` | `i64`)
bool parse_parameter(CaseReader *r, const char *operation, const char *at, const char *value) {
    static const struct {
        const char *name;
        uint64_t (*parse)(Lexer *, Parameter *);
    } kinds[] = {[PARAMETER_CHOICE] = {"check.param.choice", parse_choice},
                 [PARAMETER_RANGE] = {"check.param.range", parse_range},
                 [PARAMETER_SEED] = {"check.param.seed", parse_seed}};
    Lexer *lexer = r->lexer;
    int kind = 0;
    while (kind < COUNT_OF(kinds) && strcmp(operation, kinds[kind].name) != 0)
        kind++;
    if (kind == COUNT_OF(kinds))
        return false;

    Parameter parameter = {.kind = (ParameterKind)kind, .name = value, .value = value};
    uint64_t count = kinds[kind].parse(lexer, &parameter);
    if (!count)
        lex_fail(lexer, at, "'%s' op has no values", operation);
    if (count > MAX_PARAMETER_VALUES)
        lex_refuse(lexer, at, "a parameter may have at most %d values", MAX_PARAMETER_VALUES);
    if (r->made->parameters.count == MAX_CASE_PARAMETERS)
        lex_refuse(lexer, at, "a case may have at most %d parameters", MAX_CASE_PARAMETERS);
    if (accept_clause(lexer, "name")) {
        parameter.name = lex_string(lexer);
        lex_expect(lexer, ")");
    }
    if (find_parameter(r->made, parameter.name) >= 0)
        lex_fail(lexer, at, "two parameters are called '%s'", parameter.name);
    lex_expect(lexer, ":");
    static const char *const types[] = {"index", "i32", "i64"};
    for (int i = 0; i < COUNT_OF(types) && !parameter.type; i++)
        parameter.type = lex_accept(lexer, types[i]) ? types[i] : NULL;
    if (!parameter.type)
        lex_expected(lexer, "'index', 'i32' or 'i64'");
    if (parameter.type && lex_ok(lexer)) {
        parameter.count = (int)count;
        r->least[r->made->parameters.count] = check_values(lexer, &parameter, at);
        LIST_PUSH(lexer->arena, r->made->parameters, parameter);
    }
    return true;
}

// benchmark  ::= `check.benchmark` `<` `@` name `>` `@` name (`{` assignment,* `}`)?
// assignment ::= (word | string) `=` integer (`:` word)?
void parse_benchmark(Parser *p, const char *at) {
    Lexer *lexer = &p->lexer;
    Benchmark benchmark = {0};
    lex_expect(lexer, "<");
    benchmark.case_at = lex_here(lexer);
    benchmark.case_name = lex_name(lexer, '@', "the case's @name");
    lex_expect(lexer, ">");
    benchmark.name = lex_name(lexer, '@', "the benchmark's @name");
    bool assigns = lex_accept(lexer, "{");
    for (int count = 0; assigns && lex_next_item(lexer, "}", &count);) {
        Assignment assignment = {.at = lex_here(lexer)};
        assignment.name =
            lex_peek(lexer) == '"' ? lex_string(lexer) : lex_word(lexer, "a parameter's name");
        lex_expect(lexer, "=");
        assignment.value = parse_case_integer(lexer);
        if (lex_accept(lexer, ":"))
            lex_word(lexer, "the number's type");
        LIST_PUSH(lexer->arena, benchmark.assignments, assignment);
    }
    if (table_get_string(&p->benchmarks_by_name, benchmark.name))
        lex_fail(lexer, at, "the benchmark @%s is defined twice", benchmark.name);
    table_put_string(&p->benchmarks_by_name, benchmark.name, p);
    LIST_PUSH(lexer->arena, p->workloads.benchmarks, benchmark);
}

static const char *describe_domain(Arena *arena, const Parameter *parameter) {
    enum { SHOWN = 8 };
    Text text = {.arena = arena};
    for (int i = 0; i < parameter->count; i++) {
        if (i == SHOWN && parameter->count > SHOWN + 1) {
            text_append(&text, ", ...");
            i = parameter->count - 1;
        }
        text_printf(&text, "%s%" PRId64, i ? ", " : "", parameter_value(parameter, i));
    }
    return text_string(&text);
}

static void resolve_assignment(Lexer *lexer, const Benchmark *benchmark, Assignment *assignment) {
    const Case *measured = benchmark->measured;
    assignment->parameter = find_parameter(measured, assignment->name);
    if (assignment->parameter < 0) {
        Text names = {.arena = lexer->arena};
        LIST_EACH (parameter, measured->parameters)
            text_printf(&names, "%s'%s'", names.length ? ", " : "", parameter->name);
        lex_fail(lexer, assignment->at, "@%s has no parameter '%s'; it has %s", measured->name,
                 assignment->name, names.length ? text_string(&names) : "none");
        return;
    }
    for (const Assignment *other = benchmark->assignments.items; other < assignment; other++)
        if (other->parameter == assignment->parameter)
            lex_fail(lexer, assignment->at, "the parameter '%s' is given twice", assignment->name);
    const Parameter *parameter = &measured->parameters.items[assignment->parameter];
    for (int i = 0; i < parameter->count; i++)
        if (parameter_value(parameter, i) == assignment->value)
            return;
    lex_fail(lexer, assignment->at,
             "@%s gives '%s' the value %" PRId64 ", which is outside its domain: %s",
             benchmark->name, assignment->name, assignment->value,
             describe_domain(lexer->arena, parameter));
}

void resolve_benchmarks(Parser *p) {
    LIST_EACH (benchmark, p->workloads.benchmarks) {
        benchmark->measured = table_get_string(&p->cases_by_name, benchmark->case_name);
        if (!benchmark->measured) {
            lex_fail(&p->lexer, benchmark->case_at, "the case @%s is not defined",
                     benchmark->case_name);
            return;
        }
        for (int i = 0; i < benchmark->assignments.count && lex_ok(&p->lexer); i++)
            resolve_assignment(&p->lexer, benchmark, &benchmark->assignments.items[i]);
    }
}
