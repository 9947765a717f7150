#include "driver/remedy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver/error.h"

// What follows the first `marker` in `text`. NULL if there is none, or no text.
static const char *after(const char *text, const char *marker) {
    const char *found = text ? strstr(text, marker) : NULL;
    return found ? found + strlen(marker) : NULL;
}

// The two sides of a check that has failed.
static bool read_sides(const char *message, long long *left, long long *right) {
    const char *first = after(message, ", but they are "), *second = after(first, " and ");
    if (!second)
        return false;
    *left = strtoll(first, NULL, 10);
    *right = strtoll(second, NULL, 10);
    return true;
}

Remedy remedy_for(const char *message) {
    Remedy remedy = {SURPRISE_NONE, "extents", "any"};
    const char *ranks = after(message, COMPILED_FOR_RANKS);
    long long left, right;
    if (read_sides(ranks, &left, &right)) {
        int kept = (int)strspn(ranks, "0123456789,");
        while (kept > 0 && ranks[kept - 1] != ',')
            kept--;
        remedy = (Remedy){SURPRISE_RANK, "ranks", ""};
        snprintf(remedy.value, sizeof remedy.value, "%.*s%lld", kept, ranks, right);
    } else if (read_sides(after(message, "broadcasting: "), &left, &right) &&
               (left == 1 || right == 1)) {
        remedy.surprise = SURPRISE_ONE;
    } else if (strstr(message, NEEDS_ANY_EXTENTS)) {
        remedy.surprise = SURPRISE_EXTENT;
    } else if (after(after(after(message, "dimension '"), " in input '"), " in input '")) {
        remedy.surprise = SURPRISE_NAMES;
    }
    return remedy;
}

// False if the options have been through this remedy already, as they would be forever if a rank
// differed between the iterations of a loop.
static bool apply(eaves_options *options, const Remedy *remedy) {
    if (remedy->surprise == SURPRISE_NONE)
        return false;
    LIST_EACH (given, options->history)
        if (strcmp(given->key, remedy->key) == 0 && strcmp(given->value, remedy->value) == 0)
            return false;
    eaves_error *error = eaves_options_set(options, remedy->key, remedy->value);
    bool applied = !error;
    eaves_error_free(error);
    return applied;
}

int eaves_options_mend(eaves_options *options, const eaves_error *error) {
    if (!options || !error || eaves_error_status(error) != EAVES_ERROR_ARGUMENT)
        return 0;
    Remedy remedy = remedy_for(eaves_error_message(error));
    return apply(options, &remedy);
}

bool remedy_repeat(eaves_options *options, Diag *diag, bool (*attempt)(void *state), void *state) {
    if (attempt(state))
        return true;
    Remedy remedy = remedy_for(diag_message(diag));
    if (diag->status != EAVES_ERROR_ARGUMENT || !apply(options, &remedy))
        return false;
    Diag first = *diag;
    *diag = (Diag){0};
    bool ok = remedy_repeat(options, diag, attempt, state);
    if (!ok)
        diag_context(diag, "%s. With the option %s=%s", diag_message(&first), remedy.key,
                     remedy.value);
    diag_clear(&first);
    return ok;
}
