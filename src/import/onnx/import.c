// One import, from the bytes to the sorted graph.
#include "import/onnx/importer.h"

static void describe_model(Importer *importer) {
    const Onnx__Model *file = importer->file;
    const Onnx__Graph *graph = file->graph;
    OnnxModel *model = importer->model;
    const char *version = wire_string(file->producer_version);
    model->parsed = true;
    model->producer = arena_format(importer->arena, "%s%s%s", wire_string(file->producer_name),
                                   *version ? " " : "", version);
    model->node_count = (int)graph->n_node;
    model->opset = standard_opset(file->opset_import, file->n_opset_import);
    model->weight_bytes = stored_bytes(graph);
}

static bool check_opset(Importer *importer) {
    const OnnxModel *model = importer->model;
    Diag *diag = importer->builder.diag;
    if (!importer->file->n_opset_import)
        diag_fail(diag, EAVES_ERROR_MODEL,
                  "the model declares no opset; the file may be truncated");
    else if (model->opset > NEWEST_OPSET)
        opset_refuse(diag, "the model", model->opset);
    return !problem_take(importer, "", "");
}

static void build_graph(Scope *scope) {
    Importer *importer = scope->importer;
    const Onnx__Graph *graph = importer->file->graph;
    const char **wanted = ARENA_NEW(importer->arena, const char *, graph->n_output);
    for (size_t i = 0; i < graph->n_output; i++)
        wanted[i] = wire_string(graph->output[i]->name);
    functions_list(importer);
    builder_limit_folding(&importer->builder, (double)importer->model->weight_bytes);
    ports_build_inputs(scope);
    scope_run(scope, graph->node, graph->n_node, wanted, (int)graph->n_output);
    ports_build_outputs(scope);
}

bool onnx_import(Arena *arena, const OnnxRequest *request, OnnxModel *model, Diag *diag) {
    const Onnx__Model *file = wire_read_model(arena, request->bytes, request->size, diag);
    if (!file)
        return false;
    Graph *graph = graph_new(arena);
    Importer importer = {.arena = arena,
                         .request = request,
                         .file = file,
                         .model = model,
                         .builder = builder_new(graph, diag),
                         .operators = operator_table(arena),
                         .functions = {.arena = arena},
                         .subgraphs = {.arena = arena},
                         .needs = {.arena = arena}};
    Scope scope = {.importer = &importer, .prefix = "", .place = "", .values = {.arena = arena}};
    describe_model(&importer);
    scope_define_initializers(&scope, file->graph);
    ports_describe(&scope);
    if (!ports_check_request(&importer))
        return false;
    if (check_opset(&importer))
        build_graph(&scope);
    if (!problems_report(&importer))
        return false;
    graph_sort(graph);
    model->graph = graph;
    return true;
}
