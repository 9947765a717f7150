// The options that shaped a model's code, and its seed, as "key=value" strings that are stored with
// it.
#ifndef EAVES_ENGINE_SETTINGS_H
#define EAVES_ENGINE_SETTINGS_H

#include "engine/options.h"

typedef StringList Settings;

// Always has "math" and "optimize". Leaves out the target, and the thread count.
Settings settings_of(Arena *arena, const eaves_options *options);

// The value that was last set for a key, or NULL if the key has its default.
const char *settings_given(const eaves_options *options, const char *key);

// Fails if the options ask for something that code with these settings does not do. A dimension
// that the code leaves free may still be bound, and is added to the settings.
MUST_USE bool settings_accept(Arena *arena, Settings *settings, const eaves_options *options,
                              Diag *diag);

// Whether the settings bind this dimension, and to what.
bool settings_dim(const Settings *settings, const char *name, int64_t *value);
// Whether they have a seed, and which.
bool settings_seed(const Settings *settings, uint64_t *seed);

#endif
