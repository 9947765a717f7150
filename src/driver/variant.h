// Choosing the variant of a model that takes given inputs. An input may set a rank, an axis or a
// scale, which the compiler has to know, and an initializer is a constant until it is fed. Axes
// that share a name are compiled as one dimension, unless the inputs show that they differ.
#ifndef EAVES_DRIVER_VARIANT_H
#define EAVES_DRIVER_VARIANT_H

#include "driver/compilation.h"

// Adds to `options` what the model needs of these inputs, and feeds the initializers among them.
// A need of an input that is not given is left for the load to report. `source` only says where the
// model is.
MUST_USE bool variant_choose(const Compilation *source, eaves_options *options,
                             const eaves_named_tensor *inputs, int count, Diag *diag);

// Whether inputs ask for another variant than the `model` is, though they may be valid: axes of one
// name differ, or a scalar is given with axes.
bool variant_is_needed(Arena *arena, const eaves_model *model, const eaves_named_tensor *inputs,
                       int count);

// The type that an eaves_port_description names; 0 if Eaves lacks it.
eaves_dtype variant_dtype_named(const char *name);

#endif
