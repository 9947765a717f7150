// Filling a tensor with made-up contents, which are the same on every machine and in every run.
// Stored benchmark bundles hold only the recipe, so the values must never change.
#ifndef EAVES_TOOLS_MEASURE_INPUTS_H
#define EAVES_TOOLS_MEASURE_INPUTS_H

#include "compiler/import/text/workloads.h"
#include "eaves.h"

// For a model's input that the user has not given, seeded by its position among the inputs. Floats
// are uniform in [-1, 1). Integers are 0 or 1, which suits both indices and masks. If the model was
// compiled for one value of the input, the tensor gets that value.
void input_draw(const eaves_tensor *tensor, const eaves_port *port, int position);

// As a workload's ACTION_FILL, ACTION_IOTA or ACTION_UNIFORM says (docs/workloads.md).
void input_generate(const Action *action, int64_t seed, const eaves_tensor *tensor);

#endif
