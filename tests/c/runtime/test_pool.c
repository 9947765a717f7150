#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>

#include "runtime/runtime.h"
#include "support/scratch.h"

enum { MOST_THREADS = 8, MOST_TASKS = 5000 };

// Plain counters: a task that ran twice at once, or after its launch, is also a data race.
static void count_task(const RtCall *call, void *scratch, int64_t task) {
    ((int *)call->buffers[0])[task]++;
    ++*(int64_t *)scratch;
}

static bool runs_each_task_once(RtPool *pool, int tasks) {
    int counts[MOST_TASKS + 1] = {0};
    int64_t by_thread[MOST_THREADS] = {0}, total = 0;
    void *buffers[] = {counts};
    rt_pool_run(pool, &(RtJob){count_task, {.buffers = buffers}, (char *)by_thread, 8, tasks});
    for (int thread = 0; thread < pool->threads; thread++)
        total += by_thread[thread];
    for (int task = 0; task < tasks; task++) {
        if (counts[task] != 1)
            return false;
    }
    return total == tasks && counts[tasks] == 0;
}

static void every_task_runs_once(void **state) {
    (void)state;
    for (int threads = 2; threads <= MOST_THREADS; threads += 3) {
        RtPool pool = {.threads = threads};
        assert_true(rt_pool_acquire(&pool));
        for (int launch = 0; launch < 600; launch++)
            assert_true(runs_each_task_once(&pool, launch % 2 ? launch % 23 : launch * 8));
        rt_pool_release(&pool);
        rt_pool_destroy(&pool);
    }
}

typedef struct Meeting {
    int threads;
    atomic_int arrived;
    int64_t first_task[MOST_THREADS];
} Meeting;

// Each thread's first task waits for all the others', so a launch ends only if all take part.
static void meet(const RtCall *call, void *scratch, int64_t task) {
    Meeting *meeting = call->buffers[0];
    int64_t *first_task = scratch;
    if (*first_task >= 0)
        return;
    *first_task = task;
    atomic_fetch_add(&meeting->arrived, 1);
    while (atomic_load(&meeting->arrived) < meeting->threads)
        sched_yield();
}

static bool each_starts_on_its_share(RtPool *pool) {
    Meeting meeting = {.threads = pool->threads};
    memset(meeting.first_task, -1, sizeof meeting.first_task);
    void *buffers[] = {&meeting};
    rt_pool_run(
        pool,
        &(RtJob){meet, {.buffers = buffers}, (char *)meeting.first_task, 8, 10 * pool->threads});
    for (int thread = 0; thread < pool->threads; thread++) {
        if (meeting.first_task[thread] != 10 * thread)
            return false;
    }
    return true;
}

static void pause_for_ms(long ms) {
    nanosleep(&(struct timespec){.tv_nsec = ms * 1000000}, NULL);
}

static void workers_wake_and_keep_their_shares(void **state) {
    (void)state;
    RtPool pool = {.threads = 4};
    for (int launch = 0; launch < 30; launch++) {
        assert_true(rt_pool_acquire(&pool));
        assert_true(each_starts_on_its_share(&pool));
        rt_pool_release(&pool);
        pause_for_ms(launch % 3); // before, around and after the time at which they go to sleep
    }
    rt_pool_destroy(&pool);
}

// Task 0 ends last, so the rest of its share has to be taken by another thread.
static void wait_for_the_rest(const RtCall *call, void *scratch, int64_t task) {
    (void)scratch;
    atomic_int *left = call->buffers[0];
    while (task == 0 && atomic_load(left) > 1)
        sched_yield();
    atomic_fetch_sub(left, 1);
}

static void a_slow_thread_loses_its_share(void **state) {
    (void)state;
    RtPool pool = {.threads = 2};
    atomic_int left = 40;
    char scratch[2];
    void *buffers[] = {&left};
    assert_true(rt_pool_acquire(&pool));
    rt_pool_run(&pool, &(RtJob){wait_for_the_rest, {.buffers = buffers}, scratch, 1, 40});
    assert_int_equal(left, 0);
    rt_pool_destroy(&pool);
}

static long long cpu_time_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Waits for a spell in which the process uses next to no CPU, which spinning workers never give.
static void idle_workers_sleep(void **state) {
    (void)state;
    RtPool pool = {.threads = 3};
    assert_true(rt_pool_acquire(&pool) && each_starts_on_its_share(&pool));
    long long used = INT64_MAX;
    for (int spell = 0; spell < 20 && used > 1000000; spell++) {
        long long before = cpu_time_ns();
        pause_for_ms(100);
        used = cpu_time_ns() - before;
    }
    assert_true(used <= 1000000);
    rt_pool_destroy(&pool);
}

static void one_caller_holds_the_pool(void **state) {
    (void)state;
    RtPool pool = {.threads = 2}, alone = {.threads = 1};
    assert_false(rt_pool_acquire(&alone));
    assert_null(pool.crew);
    assert_true(rt_pool_acquire(&pool));
    assert_false(rt_pool_acquire(&pool));
    rt_pool_release(&pool);
    assert_true(rt_pool_acquire(&pool));
    rt_pool_destroy(&pool);
}

static void a_forked_child_gets_new_threads(void **state) {
    (void)state;
    RtPool pool = {.threads = 3};
    assert_true(rt_pool_acquire(&pool) && each_starts_on_its_share(&pool));
    pid_t child = fork(); // with the pool held
    if (child == 0) {
        alarm(60);
        bool ok = rt_pool_acquire(&pool) && each_starts_on_its_share(&pool);
        rt_pool_destroy(&pool);
        _exit(!ok);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_true(each_starts_on_its_share(&pool));
    rt_pool_destroy(&pool);
}

int main(void) {
    alarm(120); // a lost wake-up would hang
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(workers_wake_and_keep_their_shares),
        cmocka_unit_test(a_slow_thread_loses_its_share),
        cmocka_unit_test(idle_workers_sleep),
        cmocka_unit_test(one_caller_holds_the_pool),
        cmocka_unit_test(a_forked_child_gets_new_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
