#include <sched.h>

#include "runtime/runtime.h"
#include "support/scratch.h"

static void make(const char *path) {
    Diag diag = {0};
    assert_true(directory_make(path, 0700, &diag));
}

static void the_tightest_unified_quota_counts(void **state) {
    (void)state;
    make("fs/outer/inner");
    put_text("self", "0::/outer/inner\n");
    put_text("fs/outer/inner/cpu.max", "max 100000\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), RT_MAX_THREADS);
    put_text("fs/outer/cpu.max", "250000 100000\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), 3);
    put_text("fs/outer/inner/cpu.max", "200000 100000\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), 2);
    put_text("fs/cpu.max", "5000 100000\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), 1);
    assert_int_equal(rt_cgroup_cpus("absent", "fs"), RT_MAX_THREADS);
}

static void a_container_with_the_old_hierarchy_has_a_quota(void **state) {
    (void)state;
    make("fs/cpu,cpuacct");
    put_text("self", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\nnonsense\n");
    put_text("fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put_text("fs/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), RT_MAX_THREADS);
    put_text("fs/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), 4);
}

static void the_old_controllers_are_in_any_order(void **state) {
    (void)state;
    make("fs/cpuset/job");
    make("fs/cpuacct,cpu/job");
    put_text("fs/cpuacct,cpu/job/cpu.cfs_period_us", "100000\n");
    put_text("fs/cpuacct,cpu/job/cpu.cfs_quota_us", "300000\n");
    const char *lines[] = {"4:cpu,cpuacct:/job\n", "4:cpuacct,cpu:/job\n", "4:blkio,cpu,io:/job\n"};
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        put_text("self", lines[i]);
        assert_int_equal(rt_cgroup_cpus("self", "fs"), 3);
    }
    put_text("self", "4:cpuset:/job\n3:cpuacct:/job\n");
    assert_int_equal(rt_cgroup_cpus("self", "fs"), RT_MAX_THREADS);
}

static void the_thread_count_has_three_sources(void **state) {
    (void)state;
    cpu_set_t before, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int threads;
    RtError error;
    unsetenv("EAVES_THREADS");
    assert_true(rt_choose_threads(0, &threads, &error) && threads == 1);
    setenv("EAVES_THREADS", "7", 1);
    assert_true(rt_choose_threads(0, &threads, &error) && threads == 7);
    assert_true(rt_choose_threads(3, &threads, &error) && threads == 3);
    setenv("EAVES_THREADS", "7x", 1);
    assert_false(rt_choose_threads(0, &threads, &error));
    assert_mentions(error.message, "EAVES_THREADS is '7x'");
    assert_false(rt_choose_threads(-1, &threads, NULL));
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

static void a_region_only_grows(void **state) {
    (void)state;
    RtRegion region = {0};
    RtError error;
    assert_true(rt_region_reserve(&region, 100, &error));
    assert_true(rt_region_reserve(&region, 3 << 20, &error));
    assert_int_equal((uintptr_t)region.bytes % (2 << 20), 0);
    region.bytes[0] = region.bytes[region.size - 1] = 1;
    assert_true(rt_region_reserve(&region, 100, &error));
    assert_int_equal(region.bytes[0], 1);
    assert_false(rt_region_reserve(&region, SIZE_MAX, &error));
    assert_int_equal(error.status, RT_ERROR_MEMORY);
    rt_region_release(&region);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_tightest_unified_quota_counts),
        SCRATCH_TEST(a_container_with_the_old_hierarchy_has_a_quota),
        SCRATCH_TEST(the_old_controllers_are_in_any_order),
        cmocka_unit_test(the_thread_count_has_three_sources),
        cmocka_unit_test(a_region_only_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
