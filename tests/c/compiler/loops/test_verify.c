// The loop verifier sees planted faults, and a tiled matmul has the form that makes it fast.
#include "compiler/loops/executable.h"
#include "compiler/pipeline.h"
#include "support/graph_fixture.h"

static Function *matmul_for(Fixture *f, const Target *target) {
    fixture_restart(f);
    Node *x = random_input(f, SHAPE(f, 96, 1024));
    set_output(f, build_matmul(f->b, x, random_input(f, SHAPE(f, 1024, 96))));
    graph_sort(f->graph);
    PipelineOptions options = {.math = MATH_REPRO, .target = target};
    Compiled compiled;
    assert_true(pipeline_compile(f->graph, &options, &compiled, &f->diag));
    return compiled.executable->launches.items[0];
}

static Function *tiled_matmul(Fixture *f) {
    return matmul_for(f, target_find("avx2"));
}

static Stmt *find_store(const Block *block, MemorySpace space) {
    LIST_EACH (stmt, block->stmts) {
        if (stmt->kind == STMT_STORE && stmt->memory->space == space)
            return stmt;
        Stmt *inner = stmt->body ? find_store(stmt->body, space) : NULL;
        if (inner)
            return inner;
    }
    return NULL;
}

static Memory *find_input(const Function *function) {
    LIST_EACH (memory, function->memories)
        if ((*memory)->tensor && !(*memory)->writable)
            return *memory;
    abort();
}

static void expect_fault(Fixture *f, const Function *function, const char *part) {
    assert_false(loops_verify(function, &f->arena, &f->diag));
    expect_failure(f, EAVES_ERROR_INTERNAL, part);
}

static void mismatches_of_memory_space(void **state) {
    Fixture *f = *state;
    Function *function = tiled_matmul(f);
    find_input(function)->space = MEMORY_SCRATCH;
    expect_fault(f, function, "a tensor in scratch space");
    function = tiled_matmul(f);
    find_input(function)->writable = true;
    expect_fault(f, function, "memory space that is read-only");
    function = tiled_matmul(f);
    find_store(&function->body, MEMORY_GLOBAL)->memory = find_input(function);
    expect_fault(f, function, "a store to memory that is read-only");
}

static void mismatches_of_layout(void **state) {
    Fixture *f = *state;
    Function *function = tiled_matmul(f);
    find_input(function)->tensor->strides.at[0] = number(f, 95);
    expect_fault(f, function, "strides do not fit its shape");
    function = tiled_matmul(f);
    find_input(function)->packing = &(Packing){0};
    expect_fault(f, function, "a packed layout");
}

static void mismatches_of_stride(void **state) {
    Fixture *f = *state;
    Function *function = tiled_matmul(f);
    Stmt *store = find_store(&function->body, MEMORY_SCRATCH);
    store->value = expr_add(store->value, function->lane);
    expect_fault(f, function, "a stride other than 1");
    function = tiled_matmul(f);
    store = find_store(&function->body, MEMORY_GLOBAL);
    store->value = expr_sub(store->value, function->lane);
    expect_fault(f, function, "a stride of 0");
}

static void a_loop_with_barriers_may_not_depend_on_the_thread(void **state) {
    Fixture *f = *state;
    Function *function = matmul_for(f, target_cuda());
    LIST_EACH (stmt, function->body.stmts)
        if (stmt->kind == STMT_FOR)
            stmt->value = expr_sub(stmt->value, expr_mod_int(function->thread, 2));
    expect_fault(f, function, "a barrier that not every thread reaches");
}

// Counts the blocks that accumulate.
static int check_block(const Block *block) {
    int found = 0;
    bool accumulates = false, stores = false;
    LIST_EACH (stmt, block->stmts) {
        accumulates |= stmt->kind == STMT_OP && stmt->op == OP_FMA && !stmt->declares;
        stores |= stmt->kind == STMT_STORE;
        LIST_EACH (load, block->stmts)
            if (stmt->kind == STMT_STORE && load->kind == STMT_LOAD &&
                load->result == stmt->operands[0])
                assert_ptr_not_equal(load->memory, stmt->memory);
        found += stmt->body ? check_block(stmt->body) : 0;
    }
    assert_false(accumulates && stores);
    return found + accumulates;
}

static void the_k_loop_stores_nothing_and_no_buffer_is_copied_onto_itself(void **state) {
    assert_true(check_block(&tiled_matmul(*state)->body) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(mismatches_of_memory_space),
        GRAPH_TEST(mismatches_of_layout),
        GRAPH_TEST(mismatches_of_stride),
        GRAPH_TEST(a_loop_with_barriers_may_not_depend_on_the_thread),
        GRAPH_TEST(the_k_loop_stores_nothing_and_no_buffer_is_copied_onto_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
