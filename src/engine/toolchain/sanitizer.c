#include "engine/toolchain/sanitizer.h"

#include <string.h>

static bool add_word(CCompiler *cc, const char *word, Diag *diag) {
    size_t used = 0;
    for (int i = 0; i < cc->argument_count; i++)
        used += strlen(cc->arguments + used) + 1;
    if (used + strlen(word) >= sizeof cc->arguments)
        return diag_fail(diag, EAVES_ERROR_COMPILER, "CC is too long to take %s", word);
    memcpy(cc->arguments + used, word, strlen(word) + 1);
    cc->argument_count++;
    hash_add_string(&cc->identity, word);
    return true;
}

bool sanitizer_add_flags(CCompiler *cc, unsigned sanitizers, Diag *diag) {
    return (!(sanitizers & SANITIZE_ADDRESS) || add_word(cc, "-fsanitize=address", diag)) &&
           (!(sanitizers & SANITIZE_UNDEFINED) || add_word(cc, "-fsanitize=undefined", diag)) &&
           (!sanitizers || add_word(cc, "-fno-sanitize-recover=all", diag));
}
