// Graphs of kernels. Where the edges leave the order open, later nodes run first.
#include "driver.h"

#include <stdlib.h>

struct CUgraphNode_st {
    Object object;
    CUgraph graph;
    int number;
};

typedef struct Node {
    Launch launch;
    int *after; // the numbers of earlier nodes
    size_t after_count;
} Node;

struct CUgraph_st {
    Object object;
    Node *nodes;
    int count;
};

struct CUgraphExec_st {
    Object object;
    CUgraph graph;
    Launch *launches; // in the order that they run
    int *positions;   // of each node among them, from 1
    int count;
};

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER(CONTEXT);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    *graph = object_new(GRAPH, sizeof **graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER(CONTEXT_TO_FREE);
    REQUIRE(is_alive(graph, GRAPH), CUDA_ERROR_INVALID_VALUE);
    for (int i = 0; i < graph->count; i++)
        free(graph->nodes[i].after);
    free(graph->nodes);
    object_end(graph);
    return driver.failure;
}

static bool is_node_of(CUgraphNode node, CUgraph graph) {
    return is_alive(graph, GRAPH) && is_alive(node, NODE) && node->graph == graph;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *added, CUgraph graph, const CUgraphNode *after,
                                 size_t after_count, const CUDA_KERNEL_NODE_PARAMS *given) {
    ENTER(CONTEXT);
    REQUIRE(is_alive(graph, GRAPH), CUDA_ERROR_INVALID_VALUE);
    for (size_t i = 0; i < after_count; i++)
        REQUIRE(is_node_of(after[i], graph), CUDA_ERROR_INVALID_VALUE);
    Node node = {.after_count = after_count};
    CUresult error = launch_prepare(&node.launch, given);
    if (error)
        return error;
    node.after = calloc(after_count + 1, sizeof *node.after);
    for (size_t i = 0; i < after_count; i++)
        node.after[i] = after[i]->number;
    graph->nodes = reallocarray(graph->nodes, graph->count + 1, sizeof node);
    graph->nodes[graph->count] = node;
    *added = object_new(NODE, sizeof **added);
    (*added)->graph = graph;
    (*added)->number = graph->count++;
    return CUDA_SUCCESS;
}

static void place(CUgraphExec exec, int number) {
    const Node *node = &exec->graph->nodes[number];
    if (exec->positions[number])
        return;
    for (size_t i = 0; i < node->after_count; i++)
        place(exec, node->after[i]);
    exec->launches[exec->count++] = node->launch;
    exec->positions[number] = exec->count;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    ENTER(CONTEXT);
    REQUIRE(is_alive(graph, GRAPH) && flags == 0, CUDA_ERROR_INVALID_VALUE);
    CUgraphExec exec = *made = object_new(GRAPH_EXEC, sizeof *exec);
    exec->graph = graph;
    exec->launches = calloc(graph->count + 1, sizeof *exec->launches);
    exec->positions = calloc(graph->count + 1, sizeof *exec->positions);
    for (int i = graph->count - 1; i >= 0; i--)
        place(exec, i);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec exec, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *given) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(exec, GRAPH_EXEC), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(is_node_of(node, exec->graph) && node->number < exec->count, CUDA_ERROR_INVALID_VALUE);
    return launch_prepare(&exec->launches[exec->positions[node->number] - 1], given);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(exec, GRAPH_EXEC), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!setting("capturing", 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUresult error = CUDA_SUCCESS;
    for (int i = 0; !error && i < exec->count; i++)
        error = queue_launch(stream, &exec->launches[i]);
    return error;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
    ENTER(CONTEXT_TO_FREE);
    REQUIRE(is_usable(exec, GRAPH_EXEC), CUDA_ERROR_INVALID_VALUE);
    free(exec->launches);
    free(exec->positions);
    object_end(exec);
    return driver.failure;
}
