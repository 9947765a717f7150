#include "runtime/cuda/queue.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/call.h"

enum { FORMS_KEPT = 16, MOST_PATIENCE = 64 };

// A straight run with certain grids and dimensions.
typedef struct Form {
    int count, sightings;
    uint64_t last_seen;
    CUgraph graph; // which owns the nodes, and so is kept
    CUgraphExec executable;
    CUgraphNode *nodes;   // one for each launch; NULL for one of no blocks
    uint64_t arguments[]; // the queue's for this run, as the executable has them
} Form;

typedef struct CudaGraphs {
    Form *forms[FORMS_KEPT];
    uint64_t clock;
    // How many sightings beyond two earn a graph. It grows whenever one is thrown away, so that a
    // caller with more shapes than are kept does not pay for a graph at every few calls.
    int patience;
} CudaGraphs;

static const CudaKernel *kernel_of(const CudaQueue *queue, int launch) {
    return &queue->model->kernels[queue->model->tables->of_launch[launch]];
}

static size_t dim_count(const CudaQueue *queue, int launch) {
    const RtGpuModule *tables = queue->model->tables;
    return (size_t)tables->kernels[tables->of_launch[launch]].dim_count;
}

bool cuda_queue_init(CudaQueue *queue, Diag *diag) {
    size_t count = (size_t)queue->module->launch_count, longest = 1;
    queue->starts = calloc(count + 1, sizeof(size_t));
    queue->graphs = calloc(count + 1, sizeof(CudaGraphs));
    if (!queue->starts || !queue->graphs)
        return diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
    for (int i = 0; i < queue->module->launch_count; i++) {
        // The blocks, the scratch and the fault are the other three.
        size_t length = (size_t)queue->module->launches[i].buffer_count + dim_count(queue, i) + 3;
        queue->starts[i + 1] = queue->starts[i] + length;
        longest = length > longest ? length : longest;
    }
    queue->arguments = calloc(queue->starts[count] + 1, sizeof(uint64_t));
    queue->parameters = (void **)calloc(longest, sizeof(void *));
    return (queue->arguments && queue->parameters) ||
           diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
}

static void free_form(const CudaQueue *queue, Form *form) {
    if (!form)
        return;
    const CudaDevice *device = queue->model->device;
    // The driver keeps an executable that is queued until it has run.
    if (form->executable)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuGraphExecDestroy, form->executable);
    if (form->graph)
        (void)CUDA_ENTER_AND_CALL(device, NULL, cuGraphDestroy, form->graph);
    free((void *)form->nodes);
    free(form);
}

void cuda_queue_destroy(CudaQueue *queue) {
    for (int i = 0; queue->graphs && i < queue->module->launch_count; i++) {
        for (int k = 0; k < FORMS_KEPT; k++)
            free_form(queue, queue->graphs[i].forms[k]);
    }
    free(queue->graphs);
    free(queue->arguments);
    free(queue->starts);
    free((void *)queue->parameters);
}

static uint64_t blocks_of(const CudaQueue *queue, int launch) {
    return queue->arguments[queue->starts[launch]];
}

// The driver copies the parameters during the call that it is given them in.
static void **point_at_parameters(CudaQueue *queue, int launch) {
    size_t first = queue->starts[launch] + 1;
    for (size_t i = first; i < queue->starts[launch + 1]; i++)
        queue->parameters[i - first] = &queue->arguments[i];
    return queue->parameters;
}

bool cuda_queue_one(CudaQueue *queue, CUstream stream, int launch, Diag *diag) {
    return cuda_launch_inside(queue->model->device, stream, kernel_of(queue, launch),
                              (int64_t)blocks_of(queue, launch), point_at_parameters(queue, launch),
                              diag);
}

static CUDA_KERNEL_NODE_PARAMS describe_node(CudaQueue *queue, int launch) {
    const CudaKernel *kernel = kernel_of(queue, launch);
    return (CUDA_KERNEL_NODE_PARAMS){.func = kernel->function,
                                     .gridDimX = (unsigned)blocks_of(queue, launch),
                                     .gridDimY = 1,
                                     .gridDimZ = 1,
                                     .blockDimX = (unsigned)kernel->block_size,
                                     .blockDimY = 1,
                                     .blockDimZ = 1,
                                     .sharedMemBytes = (unsigned)kernel->shared_size,
                                     .kernelParams = point_at_parameters(queue, launch)};
}

static bool has_form(const CudaQueue *queue, int first, int count, const Form *form) {
    if (form->count != count)
        return false;
    const uint64_t *arguments = queue->arguments + queue->starts[first];
    for (int i = first; i < first + count; i++) {
        size_t start = queue->starts[i] - queue->starts[first];
        size_t end = queue->starts[i + 1] - queue->starts[first];
        if (arguments[start] != form->arguments[start])
            return false;
        for (size_t k = end - dim_count(queue, i); k < end; k++) {
            if (arguments[k] != form->arguments[k])
                return false;
        }
    }
    return true;
}

static size_t bytes_of(const CudaQueue *queue, int first, int count) {
    return (queue->starts[first + count] - queue->starts[first]) * sizeof(uint64_t);
}

// The place of the run's form, which if it is new takes that of the one seen longest ago. It holds
// NULL if memory has run out.
static Form **find_form(CudaQueue *queue, int first, int count) {
    CudaGraphs *graphs = &queue->graphs[first];
    Form **oldest = graphs->forms;
    for (Form **place = graphs->forms; place < graphs->forms + FORMS_KEPT; place++) {
        if (*place && has_form(queue, first, count, *place))
            return place;
        if (*oldest && (!*place || (*place)->last_seen < (*oldest)->last_seen))
            oldest = place;
    }
    if (*oldest && (*oldest)->executable && graphs->patience < MOST_PATIENCE)
        graphs->patience = 2 * graphs->patience + 1;
    free_form(queue, *oldest);
    *oldest = calloc(1, sizeof(Form) + bytes_of(queue, first, count));
    if (*oldest) {
        (*oldest)->count = count;
        memcpy((*oldest)->arguments, queue->arguments + queue->starts[first],
               bytes_of(queue, first, count));
    }
    return oldest;
}

// A chain, since launches share the scratch and the slots of the workspace.
static bool make_graph(CudaQueue *queue, int first, Form *form, Diag *diag) {
    const CudaDevice *device = queue->model->device;
    form->nodes = (CUgraphNode *)calloc((size_t)form->count, sizeof(CUgraphNode));
    if (!form->nodes)
        return diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
    if (!CUDA_CALL(device, diag, cuGraphCreate, &form->graph, 0))
        return false;
    const CUgraphNode *previous = NULL;
    for (int i = 0; i < form->count; i++) {
        if (!blocks_of(queue, first + i))
            continue;
        CUDA_KERNEL_NODE_PARAMS node = describe_node(queue, first + i);
        if (!CUDA_CALL(device, diag, cuGraphAddKernelNode, &form->nodes[i], form->graph, previous,
                       previous ? 1 : 0, &node))
            return false;
        previous = &form->nodes[i];
    }
    memcpy(form->arguments, queue->arguments + queue->starts[first],
           bytes_of(queue, first, form->count));
    return CUDA_CALL(device, diag, cuGraphInstantiateWithFlags, &form->executable, form->graph, 0);
}

// Launches of the graph that are already queued keep the old addresses.
static bool update_addresses(CudaQueue *queue, int first, Form *form, Diag *diag) {
    for (int i = 0; i < form->count; i++) {
        const uint64_t *wanted = queue->arguments + queue->starts[first + i];
        uint64_t *held = form->arguments + (queue->starts[first + i] - queue->starts[first]);
        size_t size = bytes_of(queue, first + i, 1);
        if (!form->nodes[i] || memcmp(held, wanted, size) == 0)
            continue;
        CUDA_KERNEL_NODE_PARAMS node = describe_node(queue, first + i);
        if (!CUDA_CALL(queue->model->device, diag, cuGraphExecKernelNodeSetParams, form->executable,
                       form->nodes[i], &node))
            return false;
        memcpy(held, wanted, size);
    }
    return true;
}

static bool queue_each(CudaQueue *queue, CUstream stream, int first, int count, Diag *diag) {
    for (int i = first; i < first + count; i++) {
        if (blocks_of(queue, i) && !cuda_queue_one(queue, stream, i, diag))
            return false;
    }
    return true;
}

bool cuda_queue_run(CudaQueue *queue, CUstream stream, int first, int count, Diag *diag) {
    int launched = 0;
    for (int i = first; i < first + count && launched < 2; i++)
        launched += blocks_of(queue, i) > 0;
    if (launched < 2)
        return queue_each(queue, stream, first, count, diag);

    CudaGraphs *graphs = &queue->graphs[first];
    Form **place = find_form(queue, first, count), *form = *place;
    if (!form)
        return diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
    form->last_seen = ++graphs->clock;
    if (!form->executable && ++form->sightings < 2 + graphs->patience)
        return queue_each(queue, stream, first, count, diag);
    if (form->executable ? update_addresses(queue, first, form, diag)
                         : make_graph(queue, first, form, diag))
        return CUDA_CALL(queue->model->device, diag, cuGraphLaunch, form->executable, stream);
    free_form(queue, form);
    *place = NULL;
    return false;
}
