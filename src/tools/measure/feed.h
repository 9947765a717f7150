// What a model is fed, or should give: .npy, .pb and .bin files, each assigned as NAME=FILE, and
// seeded random tensors. Everything here works under a guard on the feed's arena.
#ifndef EAVES_TOOLS_MEASURE_FEED_H
#define EAVES_TOOLS_MEASURE_FEED_H

#include "base/table.h"
#include "eaves.h"

typedef struct Feed {
    Arena *arena;
    Diag *diag;
    const char *const *assignments;
    int count;
    Table files;          // the tensors by their ports' names, since a pipe can be read only once
    Table extents;        // by dimension name, as far as the tensors so far settle them
    const char *mismatch; // NULL, or why the files called for a variant with other shapes
} Feed;

Feed feed_new(Arena *arena, Diag *diag, const char *const *assignments, int count);

// Loads the model. Where it has to be compiled for the value or the shape of an input, or where an
// initializer is assigned a file, that is added to `options`. The caller frees `*model`.
MUST_USE bool feed_load(Feed *feed, const char *path, eaves_options *options, eaves_model **model);

// A tensor for each of the model's inputs. Those with no file are an error, unless `draws`: then
// they are random, with 1 for each extent that nothing settles. NULL on failure.
MUST_USE eaves_tensor *feed_inputs(Feed *feed, const eaves_model *model, bool draws);

// The `count` tensors of the files alone, in the order of the model's ports. NULL on failure.
MUST_USE eaves_named_tensor *feed_given_inputs(Feed *feed, const eaves_model *model);
// The same for files that are assigned to outputs. `inputs` settles the extents of raw files.
MUST_USE eaves_named_tensor *feed_given_outputs(Feed *feed, const eaves_model *model,
                                                const Feed *inputs);

#endif
