// Finds the first node at which compiled code departs from the interpreter.
//
// The model is compiled again with more outputs, called probes. A probe ends a kernel, and a fault
// may need the fused one. So the first round probes only what the kernels store anyway, which finds
// the kernel. The second also probes the nodes within that one.
#include <string.h>

#include "compiler/kernel/kernel.h"
#include "compiler/schedule/schedule.h"
#include "engine/session/jit.h"
#include "tools/verify/verify.h"

// A kernel of the code under test. Probes renumber kernels, so it is known by the user's names.
typedef struct Suspect {
    const char *origin, *stored; // of its main node, and of the node that it stores
    LIST(const char *) origins;
    KernelKind kind;
    const char *schedule; // the user's, or NULL
} Suspect;

typedef struct Search {
    Verifier *v;
    const eaves_options *options;
    LIST(Suspect) suspects;
    Table probed; // the names of the nodes whose results are shown
    Graph *graph;
} Search;

// The first output that differs, in the order of the graph's nodes.
typedef struct Finding {
    const char *node; // NULL if none does
    int position;
    eaves_difference difference;
} Finding;

static const char *keep(const Search *s, const char *name) {
    return arena_format(s->v->arena, "%s", name);
}

static PipelineOptions pipeline_options(Search *s,
                                        void (*visit)(void *, const Kernel *, Schedule *)) {
    return (PipelineOptions){.math = s->options->math,
                             .skipped = s->options->skipped,
                             .target = options_target(s->options),
                             .adjust_schedule = visit,
                             .adjust_state = s};
}

static void note_kernel(void *state, const Kernel *kernel, Schedule *schedule) {
    (void)schedule;
    Search *s = state;
    Suspect suspect = {.origin = keep(s, kernel->origin),
                       .stored = keep(s, kernel->store.tensor->node->origin),
                       .kind = kernel->kind};
    LIST_EACH (origin, kernel->origins)
        LIST_PUSH(s->v->arena, suspect.origins, keep(s, *origin));
    LIST_EACH (given, s->options->schedules)
        if (strcmp(given->kernel, kernel->name) == 0)
            suspect.schedule = given->text;
    LIST_PUSH(s->v->arena, s->suspects, suspect);
    if (!kernel->store.tensor->in_scratch) // a probe there would part a fusion group
        table_put_string(&s->probed, suspect.stored, s);
}

static bool list_suspects(void *state) {
    Search *s = state;
    PipelineOptions options = pipeline_options(s, note_kernel);
    Compiled compiled;
    return pipeline_compile(s->graph, &options, &compiled, s->v->diag);
}

// Gives a kernel the schedule that the user gave its counterpart, if that still fits.
static void carry_schedule(void *state, const Kernel *kernel, Schedule *schedule) {
    Search *s = state;
    const Target *target = options_target(s->options);
    LIST_EACH (suspect, s->suspects) {
        if (!suspect->schedule || suspect->kind != kernel->kind ||
            strcmp(suspect->origin, kernel->origin) != 0)
            continue;
        Schedule carried = *schedule;
        Diag refusal = {0};
        if (schedule_parse(kernel, target, suspect->schedule, &carried, &refusal) &&
            schedule_check(kernel, target, &carried, &refusal))
            *schedule = carried;
        diag_clear(&refusal);
    }
}

// The result of one of the user's nodes is whatever another one reads. One inside a branch or a
// loop cannot be an output, so there the If or the Loop takes the blame.
static bool add_probes(void *state) {
    Search *s = state;
    Graph *graph = s->graph;
    bool *shown = ARENA_NEW(graph->arena, bool, graph->nodes.count);
    Outline outline = graph_outline(graph, graph->arena);
    LIST_EACH (output, graph->outputs)
        shown[output->node->id] = true;
    LIST_EACH (user, graph->nodes) {
        for (int i = 0; i < (*user)->operand_count; i++) {
            Node *node = node_under_views((*user)->operands[i]);
            bool computed = node->operand_count || node->kind == NODE_VARIABLE;
            if (shown[node->id] || !computed || node->shape.rank > EAVES_MAX_RANK ||
                outline.opener[outline.basic_block[node->id]] >= 0 ||
                strcmp(node->origin, (*user)->origin) == 0 ||
                !table_get_string(&s->probed, node->origin))
                continue;
            shown[node->id] = true;
            LIST_PUSH(graph->arena, graph->outputs, (Port){.name = node->origin, .node = node});
        }
    }
    return true;
}

static bool import_with_probes(Search *s) {
    s->graph = verify_import(s->v);
    return s->graph && arena_guard(s->graph->arena, s->v->diag, add_probes, s);
}

static bool run_round(Search *s, int round, Finding *first) {
    Verifier *v = s->v;
    if (!progress_report(&s->options->progress, "looking for the node", round, 2, v->diag) ||
        !import_with_probes(s))
        return false;
    int count = s->graph->outputs.count;
    Finding *probes = ARENA_NEW(v->arena, Finding, count);
    for (int i = 0; i < count; i++) {
        const Node *node = s->graph->outputs.items[i].node;
        probes[i] = (Finding){.node = keep(s, node->origin), .position = node->id};
    }
    v->trial = verify_interpreter(v);
    eaves_tensor *expected = verify_run_trial(v, NULL);
    if (!expected || !import_with_probes(s))
        return false;
    PipelineOptions options = pipeline_options(s, carry_schedule);
    v->trial =
        jit_compile_on(s->graph, &options, s->options->threads, s->options->gpu_number, v->diag);
    compilation_close(&v->compilation);
    eaves_tensor *actual = verify_run_trial(v, NULL);
    if (!actual)
        return false;
    *first = (Finding){0};
    for (int i = 0; i < count; i++) {
        probes[i].difference = compare_tensors(&actual[i], &expected[i]);
        if (probes[i].difference.differing &&
            (!first->node || probes[i].position < first->position))
            *first = probes[i];
    }
    verify_release(v, actual, count);
    verify_release(v, expected, count);
    return true;
}

// Probes every node of the kernels that store `node`, or of all kernels if that is NULL. Returns
// the last kernel that this adds a probe to.
static const Suspect *open_kernels(Search *s, const char *node) {
    const Suspect *opened = NULL;
    LIST_EACH (suspect, s->suspects) {
        if (node && strcmp(suspect->stored, node) != 0)
            continue;
        LIST_EACH (origin, suspect->origins) {
            opened = table_get_string(&s->probed, *origin) ? opened : suspect;
            table_put_string(&s->probed, *origin, s);
        }
    }
    return opened;
}

bool verify_search(Verifier *v, const eaves_options *options, eaves_mismatch *mismatch) {
    Search s = {.v = v, .options = options, .probed = {.arena = v->arena}};
    Finding whole, part = {0};
    s.graph = verify_import(v);
    if (!s.graph || !arena_guard(s.graph->arena, v->diag, list_suspects, &s) ||
        !run_round(&s, 0, &whole))
        return false;
    const Suspect *kernel = open_kernels(&s, whole.node);
    if (kernel && !run_round(&s, 1, &part))
        return false;
    if (part.node && (!whole.node || part.position <= whole.position)) {
        whole = part;
    } else if (whole.node && kernel) {
        whole.node = kernel->origin;
        mismatch->fused = kernel->origins.items;
        mismatch->fused_count = kernel->origins.count;
    }
    if (whole.node) {
        mismatch->located = true;
        mismatch->node = whole.node;
        mismatch->difference = whole.difference;
    }
    return true;
}
