// The list of --compare.
//
// list ::= item (`,` item)*
// item ::= term (`+` term)*
// term ::= `@` benchmark | `default` | `model=`? path | `library=` path `:` symbol | key `=` value
//
// Nothing is a separator within parentheses, where a schedule has its commas, or after a backslash.
#include <string.h>

#include "engine/error.h"
#include "tools/bench/request.h"

static size_t key_length(const char *term) {
    size_t length = strspn(term, "abcdefghijklmnopqrstuvwxyz");
    return term[length] == '=' ? length : 0;
}

// Leaves `*at` on the separator, or at the end.
static const char *take_term(Arena *arena, const char **at) {
    Text term = {.arena = arena};
    const char *next = *at;
    for (int depth = 0; *next; next++) {
        // A plus that starts no term is part of a path.
        if (!depth && (*next == ',' || (*next == '+' && (next[1] == '@' || key_length(next + 1)))))
            break;
        if (*next == '\\' && next[1])
            next++;
        else
            depth += (*next == '(') - (*next == ')' && depth);
        text_append_bytes(&term, next, 1);
    }
    *at = next;
    return text_string(&term);
}

static bool check_option(const OptionText *option, Diag *diag) {
    eaves_options *trial = eaves_options_new();
    eaves_error *error = eaves_options_set(trial, option->key, option->value);
    eaves_options_free(trial);
    return error_to_diag(error, diag);
}

static bool add_term(Arena *arena, Contender *contender, const char *term, Diag *diag) {
    size_t length = key_length(term);
    OptionText option = {length ? arena_format(arena, "%.*s", (int)length, term) : "model",
                         length ? term + length + 1 : term};
    if (!*option.value || strcmp(term, "@") == 0)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "a name or a value is missing");
    if (strcmp(term, "default") == 0)
        return true;
    if (*term == '@') {
        contender->benchmark = term + 1;
    } else if (!length && !strchr(term, '.')) {
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "expected @BENCHMARK, default, KEY=VALUE or a model's file");
    } else if (strcmp(option.key, "model") == 0) {
        contender->model = option.value;
    } else if (strcmp(option.key, "library") == 0) {
        const char *colon = strrchr(option.value, ':');
        if (!colon || colon == option.value || !colon[1])
            return diag_fail(diag, EAVES_ERROR_ARGUMENT, "expected library=FILE:FUNCTION");
        contender->library = arena_format(arena, "%.*s", (int)(colon - option.value), option.value);
        contender->symbol = colon + 1;
    } else {
        LIST_PUSH(arena, contender->options, option);
        return check_option(&option, diag);
    }
    return true;
}

bool request_parse_contenders(const OptionValue *value) {
    eaves_bench_request *request = value->target;
    Arena *arena = value->arena;
    Diag *diag = value->diag;
    int before = request->contenders.count;
    for (const char *at = value->text; request->contenders.count < MAX_CANDIDATES; at++) {
        Contender contender = {0};
        const char *start = at;
        bool ok = add_term(arena, &contender, take_term(arena, &at), diag);
        while (ok && *at == '+') {
            at++;
            ok = add_term(arena, &contender, take_term(arena, &at), diag);
        }
        contender.label = arena_format(arena, "%.*s", (int)(at - start), start);
        if (!ok) {
            request->contenders.count = before;
            return diag_context(diag, "the candidate '%s'", contender.label);
        }
        LIST_PUSH(arena, request->contenders, contender);
        if (!*at)
            return true;
    }
    request->contenders.count = before;
    return diag_fail(diag, EAVES_ERROR_ARGUMENT, "at most %d candidates can be compared",
                     MAX_CANDIDATES);
}
