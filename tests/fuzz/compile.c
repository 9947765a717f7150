#include "compile.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/graph/interpret.h"
#include "compiler/import/text/text.h"
#include "compiler/loops/executable.h"
#include "compiler/pipeline.h"
#include "compiler/render/mlir/render.h"
#include "support/random.h"

// A run is kept this small, so that the time goes to the compiler.
enum { LARGEST_SYMBOL = 12, MOST_ELEMENTS = 1 << 15 };

typedef struct Exercise {
    Import *import;
    const void *bytes;
    size_t size;
    Arena arena;
    Diag diag;
    Random random;
    Graph *graph;
} Exercise;

static void require(bool holds, const char *promise, const char *detail) {
    if (holds)
        return;
    fprintf(stderr, "broken promise: %s\n%s\n", promise, detail);
    abort();
}

static void forgive(Diag *diag) {
    require(diag->status != EAVES_ERROR_INTERNAL, "no internal error", diag_message(diag));
    diag_clear(diag);
}

// A copy whose runs fail as soon as a data-dependent symbol, such as a loop's counter, passes
// LARGEST_SYMBOL.
static Graph with_small_data_dependent_symbols(const Graph *graph) {
    Arena *arena = graph->arena;
    Graph copy = *graph;
    copy.checks.count = copy.checks.capacity = copy.nodes.count = copy.nodes.capacity = 0;
    Check small = {.right = expr_const(graph->pool, LARGEST_SYMBOL), .origin = "", .message = ""};
    int copied = 0;
    LIST_EACH (each, graph->nodes) {
        Node *node = *each;
        if (node->kind == NODE_CONTROL) {
            node = arena_copy(arena, node, sizeof *node);
            Control *control = node->control = arena_copy(arena, node->control, sizeof *control);
            while (copied < control->first_check)
                LIST_PUSH(arena, copy.checks, graph->checks.items[copied++]);
            control->first_check = copy.checks.count;
            for (int i = graph_early_symbols(graph); i < graph->symbols.count; i++) {
                small.left = graph->symbols.items[i];
                LIST_PUSH(arena, copy.checks, small);
            }
        }
        LIST_PUSH(arena, copy.nodes, node);
    }
    while (copied < graph->checks.count)
        LIST_PUSH(arena, copy.checks, graph->checks.items[copied++]);
    return copy;
}

static double element_count(const Node *node, const int64_t *symbols) {
    double count = 1;
    for (int d = 0; d < node->shape.rank; d++)
        count *= fabs((double)expr_evaluate(node->shape.at[d], symbols, NULL));
    return count;
}

// With each data-dependent symbol at `value`, and each loop as long as it may be.
static double estimate_work(const Graph *graph, int64_t *symbols, int64_t value) {
    for (int i = graph_early_symbols(graph); i < graph->symbols.count; i++)
        symbols[i] = value;
    double work = 0, turns = 1;
    LIST_EACH (each, graph->nodes) {
        const Node *node = *each;
        if (node->kind == NODE_CONTROL && node->control->kind == CONTROL_LOOP)
            turns *= LARGEST_SYMBOL;
        work += turns * (1 + element_count(node, symbols));
    }
    return work;
}

// Mostly small numbers, which are valid as indices and extents.
static void *draw_input(Exercise *e, const Port *port, const int64_t *symbols) {
    static const double extremes[] = {-1, 0x1p31, -0x1p31, 0x1p63, -0x1p63, INFINITY, NAN};
    DType dtype = port->node->dtype;
    int64_t count = (int64_t)element_count(port->node, symbols);
    void *data = arena_alloc(&e->arena, (size_t)(count * dtype_size(dtype)));
    for (int64_t i = 0; i < count; i++) {
        double value = random_between(&e->random, 0, 15)
                           ? random_between(&e->random, 0, 2)
                           : extremes[random_between(&e->random, 0, COUNT_OF(extremes) - 1)];
        scalar_store(dtype, data, i, scalar_from_double(dtype, value));
    }
    return data;
}

static void *place_output(void *arena, int output, int64_t bytes, Diag *diag) {
    (void)output;
    (void)diag;
    return arena_alloc(arena, (size_t)bytes);
}

// Whether it ran to its end.
static bool interpret(Exercise *e) {
    const Graph *graph = e->graph;
    int64_t *symbols = ARENA_NEW(&e->arena, int64_t, graph->symbols.count);
    int64_t usual = random_between(&e->random, 1, 6);
    for (int i = 0; i < graph_early_symbols(graph); i++)
        symbols[i] = random_between(&e->random, 0, 3) ? usual : random_between(&e->random, 0, 2);
    if (estimate_work(graph, symbols, LARGEST_SYMBOL) + estimate_work(graph, symbols, 0) >
        MOST_ELEMENTS)
        return false;
    const void **inputs = ARENA_NEW(&e->arena, const void *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Port *port = &graph->inputs.items[i];
        inputs[i] = port->value ? port->value : draw_input(e, port, symbols);
    }
    Graph bounded = with_small_data_dependent_symbols(graph);
    bool ran = interpret_graph_for(&bounded, symbols, inputs,
                                   &(InterpreterHost){.place = place_output, .state = &e->arena},
                                   &e->diag);
    forgive(&e->diag);
    return ran;
}

static void read_back(Exercise *e) {
    Text text = {.arena = &e->arena};
    text_print_graph(&text, e->graph);
    TextRequest request = {.file_name = "printed", .bytes = text.chars, .size = text.length};
    require(text_read(&e->arena, &request, &(OnnxModel){0}, &e->diag), "the text reads back",
            diag_message(&e->diag));
}

static void require_printable(const char *code) {
    for (const char *at = code; *at; at++)
        require((*at >= ' ' && *at <= '~') || *at == '\n', "the C is printable", code);
}

static bool discard(void *state, const void *bytes, size_t size) {
    (void)state;
    (void)bytes;
    (void)size;
    return true;
}

static bool generate(Exercise *e) {
    static const MathMode modes[] = {MATH_REPRO, MATH_REPRO, MATH_STRICT, MATH_FAST};
    Random *random = &e->random;
    PipelineOptions options = {0};
    int cpus = 0;
    while (target_at(cpus))
        cpus++;
    int target = random_between(random, 0, cpus);
    options.target = target < cpus ? target_at(target) : target_cuda();
    options.math = modes[random_between(random, 0, COUNT_OF(modes) - 1)];
    options.skipped = random_between(random, 0, 7) ? 0 : random_bits(random) & ALL_STEPS;
    Compiled compiled = {0};
    if (!pipeline_compile(e->graph, &options, &compiled, &e->diag))
        return false;
    require_printable(compiled.source.module);
    LIST_EACH (kernel, compiled.source.kernels)
        require_printable(*kernel);
    if (compiled.weights_size > MOST_ELEMENTS)
        return true;
    bool has_mlir = !options.target->gpu && !compiled.executable->program->outline.controls.count;
    if (has_mlir && !random_between(random, 0, 7))
        render_mlir(&(Text){.arena = &e->arena}, compiled.host);
    return pipeline_write_weights(&compiled, discard, NULL);
}

static bool exercise(void *state) {
    Exercise *e = state;
    OnnxModel model = {0};
    if (!e->import(&e->arena, e->bytes, e->size, &model, &e->diag) || !model.graph)
        return false;
    e->graph = model.graph;
    if (interpret(e) && !random_between(&e->random, 0, 2))
        read_back(e);
    return generate(e);
}

void exercise_compiler(Import *import, const void *bytes, size_t size) {
    Exercise e = {import, bytes, size, .random = {size}};
    random_bits(&e.random);
    if (!arena_guard(&e.arena, &e.diag, exercise, &e))
        forgive(&e.diag);
    arena_free(&e.arena);
}
