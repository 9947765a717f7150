// The parts of the report's document that recur. A value joins the document as soon as it is made,
// so that freeing the document frees everything, wherever the work stops.
#include <inttypes.h>

#include "tools/trace/study.h"

void doc_put(json_t *object, const char *key, json_t *value) {
    json_object_set_new_nocheck(object, key, value);
}

json_t *doc_append(json_t *array, json_t *value) {
    return json_array_append_new(array, value) == 0 ? value : NULL;
}

void doc_count(json_t *object, const char *key, uint64_t count) {
    doc_put(object, key, json_integer(count < INT64_MAX ? (json_int_t)count : INT64_MAX));
}

void doc_id(json_t *object, const char *key, int64_t number) {
    doc_put(object, key, number < 0 ? json_null() : json_integer(number));
}

void doc_address(json_t *object, const char *key, uint64_t address) {
    doc_put(object, key, json_sprintf("0x%" PRIx64, address));
}

json_t *doc_array(json_t *object, const char *key) {
    doc_put(object, key, json_array());
    return json_object_get(object, key);
}

json_t *doc_object(json_t *object, const char *key) {
    doc_put(object, key, json_object());
    return json_object_get(object, key);
}

void study_warn(Study *study, const char *format, ...) {
    Text text = {.arena = study->arena};
    va_list values;
    va_start(values, format);
    text_vprintf(&text, format, values);
    va_end(values);
    doc_append(study->warnings, report_string(study->arena, text_string(&text)));
}

void doc_kernels(Study *study, json_t *row, const Choice *kernels) {
    const ModelMap *map = study->sites->map;
    if (!map)
        return;
    const MapKernel *only =
        kernels && kernels->count == 1 ? &map->kernels.items[kernels->items[0]] : NULL;
    doc_put(row, "node", report_string(study->arena, only ? only->node : NULL));
    doc_put(row, "kernel", report_string(study->arena, only ? only->name : NULL));
    if (!kernels || kernels->count == 1)
        return;
    json_t *list = doc_array(row, "possible_nodes");
    for (int i = 0; i < kernels->count; i++)
        doc_append(list, report_string(study->arena, map->kernels.items[kernels->items[i]].node));
}

void doc_tensors(Study *study, json_t *row, const Choice *tensors) {
    const ModelMap *map = study->sites->map;
    if (!map)
        return;
    const MapTensor *only =
        tensors && tensors->count == 1 ? &map->tensors.items[tensors->items[0]] : NULL;
    doc_put(row, "tensor", report_string(study->arena, only ? only->name : NULL));
    doc_put(row, "tensor_kind", report_string(study->arena, only ? only->kind : NULL));
    if (!tensors || tensors->count == 1)
        return;
    json_t *list = doc_array(row, "possible_tensors");
    for (int i = 0; i < tensors->count; i++)
        doc_append(list, report_string(study->arena, map->tensors.items[tensors->items[i]].name));
}

void doc_site(Study *study, json_t *row, const Site *site, Detail detail) {
    Arena *arena = study->arena;
    doc_put(row, "function",
            report_string(arena, symbol_name(&study->sites->symbols, site->function)));
    doc_put(row, "object", report_string(arena, site->object ? site->object->path : NULL));
    doc_kernels(study, row, site->kernels);
    if (detail >= BY_LINE) {
        doc_put(row, "file", report_string(arena, site->line.file));
        doc_id(row, "line", site->line.file ? site->line.number : -1);
    }
    if (detail == BY_INSTRUCTION && !site->merged) {
        doc_address(row, "pc", site->pc);
        doc_address(row, "object_address", site->address);
    }
}

void doc_thread(Study *study, json_t *row, int32_t pid, int32_t tid) {
    doc_id(row, "pid", pid);
    doc_id(row, "tid", tid);
    doc_put(row, "thread",
            report_string(study->arena, tasks_name(&study->scanner->recording.tasks, tid)));
}

void doc_counts(Study *study, json_t *row, const Counts *counts) {
    doc_count(row, "samples", counts->samples);
    doc_put(row, "share", report_number((double)counts->samples / (double)study->total.samples));
    doc_count(row, "loads", counts->operations[OPERATION_LOAD]);
    doc_count(row, "stores", counts->operations[OPERATION_STORE]);
    doc_count(row, "branches", counts->operations[OPERATION_BRANCH]);
    doc_count(row, "others", counts->operations[OPERATION_OTHER]);
    doc_count(row, "l1_misses", counts->l1_misses);
    doc_count(row, "llc_misses", counts->llc_misses);
    doc_count(row, "tlb_misses", counts->tlb_misses);
    doc_count(row, "mispredictions", counts->mispredictions);
    doc_put(row, "mean_latency", report_number((double)counts->cycles / (double)counts->timed));
}
