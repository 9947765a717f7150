// What the library does with a .eaves file that it is given in place of a model.
#ifndef EAVES_ENGINE_SESSION_ARCHIVE_USE_H
#define EAVES_ENGINE_SESSION_ARCHIVE_USE_H

#include "engine/compilation.h"

// Whether a compilation, which is not yet open, is of a .eaves file. If so, one of the functions
// below takes the place of all its steps.
bool archive_is_source(const Compilation *source);

// Loads the best build that suits the options and this machine. NULL on failure.
MUST_USE eaves_model *archive_load(const Compilation *source);
// Runs none of the file's code. If `thorough`, it also reads every checksum.
MUST_USE bool archive_describe(const Compilation *source, Arena *arena, bool thorough,
                               eaves_inspection *inspection);

#endif
