#include "compiler/render/c/stop_tests.h"

#include <math.h>

// In statements carried out. The first is some tens of milliseconds, and a test is lost among the
// second.
static const double MOST_UNTESTED = 1 << 26, HEAVY_BODY = 1 << 10;

typedef struct Work {
    double statements; // at most, leaving out the loops that have tests
    bool has_test, has_vector;
} Work;

// Whether it runs from c * (n / c) to n, after a loop that was unrolled by c.
static bool is_remainder(const Stmt *loop) {
    Expr begin = loop->begin;
    if (begin->kind != EXPR_SUM || begin->value || begin->term_count != 1)
        return false;
    Expr quotient = begin->terms[0].factor;
    return quotient->kind == EXPR_DIV && quotient->a == loop->value &&
           expr_equals_int(quotient->b, begin->terms[0].coefficient);
}

static double most_iterations(const Stmt *loop) {
    if (is_remainder(loop))
        return (double)loop->begin->terms[0].coefficient;
    double span = fmax((double)loop->value->high - fmax((double)loop->begin->low, 0), 0);
    return loop->doubles ? log2(span + 2) : span;
}

static StopTest choose(const Stmt *loop, Work body) {
    double iterations = most_iterations(loop);
    if (iterations * body.statements <= MOST_UNTESTED)
        return STOP_TEST_NONE;
    if (body.statements >= HEAVY_BODY)
        return STOP_TEST_EACH_ITERATION;
    // Vector loops along one extent are where models spend their time, so they are left as they
    // are. One takes a second only if its row is gigabytes long.
    bool along_one_extent = iterations <= (double)EXPR_SYMBOL_MAX;
    return body.has_test || (body.has_vector && along_one_extent) ? STOP_TEST_NONE
                                                                  : STOP_TEST_EACH_STRIP;
}

static Work measure(const Block *block) {
    Work work = {0};
    for (int i = 0; block && i < block->stmts.count; i++) {
        const Stmt *stmt = &block->stmts.items[i];
        Work body = measure(stmt->body), otherwise = measure(stmt->otherwise);
        if (stmt->kind == STMT_FOR && choose(stmt, body) != STOP_TEST_NONE)
            body = (Work){.has_test = true};
        else if (stmt->kind == STMT_FOR)
            body.statements *= body.has_test ? 1 : most_iterations(stmt);
        work.statements += 1 + fmax(body.statements, otherwise.statements);
        work.has_test |= body.has_test || otherwise.has_test;
        work.has_vector |= body.has_vector || otherwise.has_vector || stmt->vector ||
                           (stmt->result && stmt->result->vector);
    }
    return work;
}

StopTest stop_test_for(const Stmt *loop) {
    return choose(loop, measure(loop->body));
}
