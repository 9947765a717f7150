// The variants of one model that were used last. Any number of threads may use a set at once, and
// so may the child of a fork, whatever the parent's other threads were doing.
#ifndef EAVES_ENGINE_SESSION_VARIANT_SET_H
#define EAVES_ENGINE_SESSION_VARIANT_SET_H

#include <stdatomic.h>

#include "engine/session/variant.h"

enum { MOST_VARIANTS = 16 };

// It takes a run that asks for the options in `key`, and whose inputs give, for each of `needs`,
// an option that is among `options`. It does not change once it is in a set.
typedef struct Variant {
    void *model; // of whatever type the set's owner loads
    StringList key;
    Needs needs;
    StringList options; // all that it was compiled with

    Arena arena;
    atomic_int references;
    atomic_ullong last_use;
} Variant;

// Starts zeroed but for `free_model`.
typedef struct VariantSet {
    void (*free_model)(void *model);
    atomic_int lock; // for `kept`
    Variant *kept[MOST_VARIANTS];
    atomic_ullong clock;

    atomic_int compile_lock; // held while the model is read or compiled
    Arena arena;
    VariantPorts ports; // in `arena`, once `has_ports` is set
    atomic_bool has_ports;
} VariantSet;

// References to variants, which keep them alive when their set has dropped them. Starts zeroed.
typedef struct HeldVariants {
    Variant *items[MOST_VARIANTS + 1];
    int count;
} HeldVariants;

void variant_set_destroy(VariantSet *set);

// Makes `held` refer to all that the set has now.
void variant_set_hold(VariantSet *set, HeldVariants *held);
void variant_set_release(VariantSet *set, HeldVariants *held);

// Adds a copy of the first four fields, in place of the variant used longest ago if the set is
// full. It is added to `held` too. The set takes over the model, even if this fails.
MUST_USE bool variant_set_add(VariantSet *set, const Variant *variant, HeldVariants *held,
                              Diag *diag);
void variant_set_mark_used(VariantSet *set, Variant *variant);

// A lock holds the id of the process that has taken it. So the child of a fork, which lacks the
// thread that would release it, finds it free.
MUST_USE bool variant_try_lock(atomic_int *lock);
void variant_unlock(atomic_int *lock);

#endif
