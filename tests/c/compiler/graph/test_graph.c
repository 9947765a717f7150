#include "support/graph_fixture.h"

static void sorting_applies_replacements_and_drops_dead_nodes(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 2));
    Node *unused = random_input(f, SHAPE(f, 2));
    Node *old = build_unary(f->b, OP_EXP, x);
    Node *other = build_unary(f->b, OP_ABS, x);
    Node *sum = build_binary(f->b, OP_ADD, old, other);
    set_output(f, sum);
    old->replacement = build_unary(f->b, OP_LOG, x);
    Node *last = old->replacement->replacement = build_unary(f->b, OP_NEG, x);
    graph_sort(f->graph);
    Node *expected[] = {x, unused, last, other, sum};
    assert_int_equal(f->graph->nodes.count, COUNT_OF(expected));
    assert_memory_equal(f->graph->nodes.items, expected, sizeof(expected));
    assert_ptr_equal(sum->operands[0], last);
    assert_true(graph_verify(f->graph, &f->diag));
}

static void a_deep_graph_needs_no_deep_stack(void **state) {
    Fixture *f = *state;
    Node *x = input(f, DTYPE_F32, SHAPE(f, 1), (float[]){3});
    for (int i = 0; i < 100001; i++)
        x = build_unary(f->b, OP_NEG, x);
    set_output(f, x);
    graph_sort(f->graph);
    assert_true(*(float *)run(f) == -3);
}

static void expect_malformed(Fixture *f, Node *node, const Node *intact, const char *part) {
    assert_false(graph_verify(f->graph, &f->diag));
    expect_failure(f, EAVES_ERROR_INTERNAL, part);
    *node = *intact;
}

static void the_verifier_finds_broken_rules(void **state) {
    Fixture *f = *state;
    Node *x = random_input(f, SHAPE(f, 2, 3));
    Node *view = build_transpose(f->b, x, (int[]){1, 0});
    Node *sum = build_reduce(f->b, OP_ADD, view, 2, false);
    Node *map = build_unary(f->b, OP_NEG, sum);
    Node intact[] = {*view, *sum, *map};
    assert_true(graph_verify(f->graph, &f->diag));
    view->index.at[0] = expr_index(1, number(f, 9));
    expect_malformed(f, view, &intact[0], "not one of its axes");
    sum->reduction.axes = 2;
    expect_malformed(f, sum, &intact[1], "followed by the reduced axes");
    sum->reduction.fused = true;
    expect_malformed(f, sum, &intact[1], "can be fused");
    sum->operands = &map;
    expect_malformed(f, sum, &intact[1], "does not come before it");
    map->dtype = DTYPE_I32;
    expect_malformed(f, map, &intact[2], "does not give that type");
    map->dependence = DEPENDS_ON_LITERALS;
    expect_malformed(f, map, &intact[2], "depends on the run");
}

static void a_graph_prints_a_node_to_a_line(void **state) {
    Fixture *f = *state;
    symbol(f, "n", 2);
    Node *x = random_input(f, SHAPE(f, SYMBOL(0)));
    f->b->origin = "dot\n";
    Node *weights = build_constant(f->b, DTYPE_F32, SHAPE(f, 2), (float[]){1, 0.5F});
    set_output(f, build_matmul(f->b, x, weights));
    Text text = {.arena = &f->arena};
    graph_print(&text, f->graph);
    Text origin = {.arena = &f->arena};
    text_append_literal(&origin, f->b->origin);
    assert_string_equal(text_string(&text),
                        arena_format(&f->arena,
                                     "check n == 2  # %1$s\n"
                                     "%%0: f32[n] = input \"x\"\n"
                                     "%%1: f32[2] = constant {1, 0.5}  # %1$s\n"
                                     "%%2: f32[2] = view %%0 at [i0]  # %1$s\n"
                                     "%%3: f32[2] = view %%1 at [i0]  # %1$s\n"
                                     "%%4: f32[] = contract %%2, %%3 axes 1  # %1$s\n"
                                     "output \"y\" = %%4\n",
                                     text_string(&origin)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(sorting_applies_replacements_and_drops_dead_nodes),
        GRAPH_TEST(a_deep_graph_needs_no_deep_stack),
        GRAPH_TEST(the_verifier_finds_broken_rules),
        GRAPH_TEST(a_graph_prints_a_node_to_a_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
