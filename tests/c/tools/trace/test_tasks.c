// Random histories of overlapping mappings, against a search through all of them.
#include "support/random.h"
#include "support/scratch.h"
#include "tools/trace/tasks.h"

enum { MAPPINGS = 40, SPAN = 64, EXEC_TIME = 30, FORK_TIME = 20, PARENT = 1, CHILD = 2 };

// A mapping's number is its file offset. -1 if there is none.
static int64_t expected(const Mapping *all, int32_t pid, uint64_t address, uint64_t time) {
    const Mapping *best = NULL;
    for (const Mapping *m = all; m < all + MAPPINGS; m++) {
        bool replaced = pid == PARENT && m->time < EXEC_TIME && time >= EXEC_TIME;
        if (m->pid == pid && !m->data && !replaced && m->time <= time && m->start <= address &&
            address < m->end && (!best || m->time >= best->time))
            best = m;
    }
    return best           ? (int64_t)best->file_offset
           : pid == CHILD ? expected(all, PARENT, address, FORK_TIME)
                          : -1;
}

static void the_latest_mapping_is_found(void **state) {
    (void)state;
    Random random = {3};
    for (int round = 0; round < 30; round++) {
        Arena arena = {0};
        Tasks tasks = tasks_new(&arena);
        Mapping all[MAPPINGS];
        for (int i = 0; i < MAPPINGS; i++) {
            int32_t pid = random_between(&random, PARENT, CHILD);
            uint64_t start = 4 * (uint64_t)random_between(&random, 0, SPAN / 4);
            all[i] = (Mapping){
                start,       start + (uint64_t)(2 << random_between(&random, 0, 3)),
                (uint64_t)i, (uint64_t)random_between(&random, pid == CHILD ? FORK_TIME : 0, SPAN),
                .pid = pid,  .data = i % 8 == 0};
            tasks_note_mapping(&tasks, all[i], (Cursor){.at = (const uint8_t *)"/a", .left = 2},
                               (BuildId){0});
        }
        tasks_note_space(&tasks, PARENT, -1, EXEC_TIME);
        tasks_note_space(&tasks, CHILD, PARENT, FORK_TIME);
        tasks_seal(&tasks);
        for (int query = 0; query < 2000; query++) {
            int32_t pid = random_between(&random, PARENT, CHILD);
            uint64_t address = (uint64_t)random_between(&random, 0, SPAN);
            uint64_t time = (uint64_t)random_between(&random, pid == CHILD ? FORK_TIME : 0, SPAN);
            Placement found = tasks_place(&tasks, pid, address, time, false);
            int64_t number = found.mapping ? (int64_t)found.mapping->file_offset : -1;
            assert_int_equal(number, expected(all, pid, address, time));
            assert_true(found.since <= time && time <= found.until);
            assert_int_equal(number, expected(all, pid, address, found.since));
            assert_int_equal(number, expected(all, pid, address, found.until));
        }
        arena_free(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_latest_mapping_is_found)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
