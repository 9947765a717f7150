// Reading the machine's state, from files that stand in for the kernel's.
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support/scratch.h"
#include "tools/bench/conditions.h"

// What ten seconds on two CPUs come to, if this process used `own_cpu` of them.
static Conditions after_ten_seconds(const char *path, const char *text, double own_cpu) {
    Diag diag = {0};
    assert_true(directory_make("proc/self", 0700, &diag) &&
                directory_make("proc/thread-self", 0700, &diag) &&
                directory_make("sys/fs/cgroup/job", 0700, &diag));
    put_text("proc/self/cgroup", "0::/job\n");
    put_text("proc/stat", "cpu  100 0 100 1000 0 0 0 0 0 0\ncpu0 1 1 1 1\n");
    put_text("proc/thread-self/schedstat", "5 1000000000 7\n");
    put_text("sys/fs/cgroup/job/cpu.stat", "nr_periods 9\nnr_throttled 3\n");
    Tallies before = tallies_read(".");
    put_text("proc/stat", "cpu  1000 0 200 2000 0 0 0 0 0 0\n");
    put_text(path, text);
    Tallies after = tallies_read(".");
    after.wall = before.wall + 10;
    after.own_cpu = before.own_cpu + own_cpu;
    return conditions_between(&before, &after);
}

static void load_is_what_others_used(void **state) {
    (void)state;
    Conditions alone = after_ten_seconds("unread", "", 10);
    assert_true(!alone.busy && !alone.throttled && alone.other_load < 1e-9);
    Conditions shared = after_ten_seconds("unread", "", 4);
    assert_true(shared.busy && !shared.throttled && fabs(shared.other_load - 0.3) < 1e-9);
    Conditions queued = after_ten_seconds("proc/thread-self/schedstat", "6 2000000000 8\n", 10);
    assert_true(queued.busy && fabs(queued.waited_share - 0.1) < 1e-9);
}

static void a_quota_or_a_hypervisor_throttles(void **state) {
    (void)state;
    assert_true(after_ten_seconds("sys/fs/cgroup/job/cpu.stat", "nr_throttled 4\n", 10).throttled);
    assert_true(after_ten_seconds("proc/stat", "cpu  1000 0 200 1800 0 0 0 200\n", 10).throttled);
}

static void a_kernel_that_tells_nothing_gives_no_warning(void **state) {
    (void)state;
    Tallies before = tallies_read("."), after = tallies_read(".");
    Conditions conditions = conditions_between(&before, &after);
    assert_true(!conditions.busy && !conditions.throttled && conditions.other_load == 0);
}

static void *spin(void *stop) {
    while (!atomic_load((atomic_bool *)stop))
        continue;
    return NULL;
}

static void a_spinning_thread_is_noticed(void **state) {
    (void)state;
    atomic_bool stop = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, spin, &stop), 0);
    // It may sleep for a moment as it starts.
    int tries = 0;
    while (tries < 100000 && wait_for_other_threads())
        tries++;
    atomic_store(&stop, true);
    pthread_join(thread, NULL);
    assert_true(tries < 100000 && wait_for_other_threads());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(load_is_what_others_used),
        SCRATCH_TEST(a_quota_or_a_hypervisor_throttles),
        SCRATCH_TEST(a_kernel_that_tells_nothing_gives_no_warning),
        cmocka_unit_test(a_spinning_thread_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
