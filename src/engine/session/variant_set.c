#include "engine/session/variant_set.h"

#include <stdlib.h>
#include <unistd.h>

#include "engine/error.h"

bool variant_try_lock(atomic_int *lock) {
    int self = getpid();
    return atomic_exchange(lock, self) != self;
}

void variant_unlock(atomic_int *lock) {
    atomic_store(lock, 0);
}

// It is held for a few instructions. Sleeping lets a holder of lower priority run.
static void lock_kept(VariantSet *set) {
    while (!variant_try_lock(&set->lock))
        usleep(1);
}

static void release(VariantSet *set, Variant *variant) {
    if (!variant || atomic_fetch_sub(&variant->references, 1) > 1)
        return;
    set->free_model(variant->model);
    arena_free(&variant->arena);
    free(variant);
}

void variant_set_destroy(VariantSet *set) {
    for (int i = 0; i < MOST_VARIANTS; i++)
        release(set, set->kept[i]);
    arena_free(&set->arena);
}

void variant_set_release(VariantSet *set, HeldVariants *held) {
    while (held->count)
        release(set, held->items[--held->count]);
}

void variant_set_hold(VariantSet *set, HeldVariants *held) {
    variant_set_release(set, held);
    lock_kept(set);
    for (int i = 0; i < MOST_VARIANTS && set->kept[i]; i++) {
        atomic_fetch_add(&set->kept[i]->references, 1);
        held->items[held->count++] = set->kept[i];
    }
    variant_unlock(&set->lock);
}

void variant_set_mark_used(VariantSet *set, Variant *variant) {
    variant->last_use = ++set->clock;
}

typedef struct Copy {
    Variant *to;
    const Variant *from;
} Copy;

static StringList copy_strings(Arena *arena, StringList strings) {
    StringList copies = {0};
    LIST_EACH (string, strings)
        LIST_PUSH(arena, copies, arena_format(arena, "%s", *string));
    return copies;
}

static bool copy_variant(void *state) {
    const Copy *copy = state;
    Arena *arena = &copy->to->arena;
    copy->to->key = copy_strings(arena, copy->from->key);
    copy->to->options = copy_strings(arena, copy->from->options);
    LIST_EACH (need, copy->from->needs)
        variant_add_need(arena, &copy->to->needs, *need);
    return true;
}

// An empty place, or else that of the variant used longest ago.
static Variant **choose_place(VariantSet *set) {
    Variant **place = set->kept;
    for (int i = 1; i < MOST_VARIANTS && *place; i++)
        if (!set->kept[i] || set->kept[i]->last_use < (*place)->last_use)
            place = &set->kept[i];
    return place;
}

bool variant_set_add(VariantSet *set, const Variant *variant, HeldVariants *held, Diag *diag) {
    Variant *added = calloc(1, sizeof *added);
    if (!added) {
        set->free_model(variant->model);
        return fail_for_memory(diag);
    }
    added->model = variant->model;
    added->references = 1;
    held->items[held->count++] = added;
    if (!arena_guard(&added->arena, diag, copy_variant, &(Copy){added, variant}))
        return false;
    added->references = 2;
    variant_set_mark_used(set, added);
    lock_kept(set);
    Variant **place = choose_place(set), *dropped = *place;
    *place = added;
    variant_unlock(&set->lock);
    release(set, dropped);
    return true;
}
