#include "tools/trace/model_map.h"

#include <string.h>

#include "tools/report/json.h"
#include "tools/trace/order.h"

typedef struct Parse {
    ModelMap *map;
    Diag *diag;
    json_t *document;
} Parse;

static int by_value(const void *left, const void *right) {
    return ORDER(*(const int *)left, *(const int *)right, 0);
}

// The set of what is in `found`, which it empties. NULL for the empty set.
static const Choice *choose(ModelMap *map) {
    SORT(map->found, by_value);
    int count = 0, *items = map->found.items;
    LIST_EACH (item, map->found)
        if (!count || items[count - 1] != *item)
            items[count++] = *item;
    map->found.count = 0;
    if (!count)
        return NULL;
    size_t size = sizeof *items * (size_t)count;
    Choice *choice = table_get(&map->choices, items, size);
    if (!choice) {
        choice = arena_alloc(map->arena, sizeof *choice + size);
        *choice = (Choice){(int)map->choices.count, count};
        memcpy(choice->items, items, size);
        table_put(&map->choices, items, size, choice);
    }
    return choice;
}

static bool refuse(const Parse *p, const char *list, size_t index, const char *wanted) {
    return diag_fail(p->diag, EAVES_ERROR_ARGUMENT, "%s: %s[%zu] must be %s", p->map->path, list,
                     index, wanted);
}

static const char *keep(const Parse *p, const char *text) {
    return arena_format(p->map->arena, "%s", text);
}

static bool parse_address(const char *text, uint64_t *address) {
    char *end;
    *address = strtoull(text, &end, 16);
    return strncmp(text, "0x", 2) == 0 && !*end;
}

static bool parse_tensors(const Parse *p, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name, *kind;
        if (json_unpack(json_array_get(list, i), "{ss ss}", "name", &name, "kind", &kind))
            return refuse(p, "tensors", i, "an object with a name and a kind");
        LIST_PUSH(p->map->arena, p->map->tensors, (MapTensor){keep(p, name), keep(p, kind)});
    }
    return true;
}

static bool parse_kernels(const Parse *p, const json_t *list) {
    ModelMap *map = p->map;
    Table leaders = {.arena = map->arena};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name, *node, *code;
        json_t *origins;
        MapKernel kernel = {0};
        if (json_unpack(json_array_get(list, i), "{ss ss so ss}", "name", &name, "node", &node,
                        "origins", &origins, "code", &code) ||
            !parse_address(code, &kernel.code))
            return refuse(p, "kernels", i, "an object with a name, a node, origins and an address");
        kernel.name = keep(p, name);
        kernel.node = keep(p, node);
        for (size_t k = 0; k < json_array_size(origins); k++) {
            const char *origin = json_string_value(json_array_get(origins, k));
            if (!origin)
                return refuse(p, "kernels", i, "an object whose origins are strings");
            LIST_PUSH(map->arena, kernel.origins, keep(p, origin));
        }
        LIST_PUSH(map->arena, map->found, (int)i);
        kernel.alone = choose(map);
        kernel.leader = table_get_string(&leaders, node);
        if (!kernel.leader)
            table_put_string(&leaders, node, (void *)(kernel.leader = kernel.alone));
        LIST_PUSH(map->arena, map->kernels, kernel);
    }
    LIST_EACH (kernel, map->kernels) {
        if (model_map_kernels_at(map, kernel->code))
            continue;
        for (int i = (int)(kernel - map->kernels.items); i < map->kernels.count; i++)
            if (map->kernels.items[i].code == kernel->code)
                LIST_PUSH(map->arena, map->found, i);
        table_put(&map->kernels_by_code, &kernel->code, sizeof kernel->code, (void *)choose(map));
    }
    return true;
}

static bool parse_launches(const Parse *p, const json_t *list) {
    ModelMap *map = p->map;
    for (size_t i = 0; i < json_array_size(list); i++) {
        MapLaunch launch = {0};
        json_t *buffers;
        if (json_unpack(json_array_get(list, i), "{si so}", "kernel", &launch.kernel, "buffers",
                        &buffers) ||
            launch.kernel < 0 || launch.kernel >= map->kernels.count)
            return refuse(p, "launches", i, "an object with a kernel's number, and buffers");
        for (size_t k = 0; k < json_array_size(buffers); k++) {
            MapBuffer buffer;
            const char *address;
            json_int_t size;
            if (json_unpack(json_array_get(buffers, k), "{si ss sI}", "tensor", &buffer.tensor,
                            "address", &address, "size", &size) ||
                buffer.tensor < 0 || buffer.tensor >= map->tensors.count || size < 0 ||
                !parse_address(address, &buffer.address))
                return refuse(p, arena_format(map->arena, "launches[%zu].buffers", i), k,
                              "an object with a tensor's number, an address and a size");
            buffer.size = (uint64_t)size;
            LIST_PUSH(map->arena, launch.buffers, buffer);
        }
        LIST_PUSH(map->arena, map->kernels.items[launch.kernel].launches, (int)i);
        LIST_PUSH(map->arena, map->launches, launch);
    }
    return true;
}

static bool parse_marks(const Parse *p, const json_t *list) {
    ModelMap *map = p->map;
    json_int_t last = 0;
    for (size_t i = 0; i < json_array_size(list); i += 2) {
        const json_t *time = json_array_get(list, i), *launch = json_array_get(list, i + 1);
        json_int_t number = json_integer_value(launch);
        if (!json_is_integer(time) || json_integer_value(time) < last)
            return refuse(p, "timeline", i, "a time, and no earlier than the last");
        if (!json_is_integer(launch) || number < -1 || number >= map->launches.count)
            return refuse(p, "timeline", i + 1, "a launch's number, or -1");
        last = json_integer_value(time);
        LIST_PUSH(map->arena, map->marks, (MapMark){(uint64_t)last, (int)number});
    }
    return true;
}

static bool parse(void *state) {
    const Parse *p = state;
    ModelMap *map = p->map;
    json_int_t version = json_integer_value(json_object_get(p->document, "schema_version"));
    if (version > MODEL_MAP_VERSION)
        return diag_fail(p->diag, EAVES_ERROR_UNSUPPORTED,
                         "%s is a map of version %lld, and this Eaves reads version %d", map->path,
                         version, MODEL_MAP_VERSION);
    const char *model, *clock;
    json_t *tensors, *kernels, *launches, *marks;
    json_error_t error;
    if (json_unpack_ex(p->document, &error, 0, "{sI ss si ss so so so so}", "schema_version",
                       &version, "model", &model, "pid", &map->pid, "clock", &clock, "tensors",
                       &tensors, "kernels", &kernels, "launches", &launches, "timeline", &marks))
        return diag_fail(p->diag, EAVES_ERROR_ARGUMENT, "%s is not a model's map: %s", map->path,
                         error.text);
    map->model = keep(p, model);
    map->in_ticks = strcmp(clock, "spe") == 0;
    if (!map->in_ticks && strcmp(clock, "monotonic") != 0)
        return diag_fail(p->diag, EAVES_ERROR_ARGUMENT,
                         "%s: clock must be monotonic or spe, not '%s'", map->path, clock);
    return parse_tensors(p, tensors) && parse_kernels(p, kernels) && parse_launches(p, launches) &&
           parse_marks(p, marks);
}

ModelMap *model_map_read(const char *path, Arena *arena, Diag *diag) {
    ModelMap *map = ARENA_NEW(arena, ModelMap, 1);
    *map = (ModelMap){arena, path, .choices.arena = arena, .kernels_by_code.arena = arena};
    Parse p = {map, diag, report_read(path, diag)};
    bool ok = p.document && arena_guard(arena, diag, parse, &p);
    json_decref(p.document);
    return ok ? map : NULL;
}

const Choice *model_map_kernels_at(const ModelMap *map, uint64_t code) {
    return table_get(&map->kernels_by_code, &code, sizeof code);
}

const MapLaunch *model_map_launch_at(const ModelMap *map, uint64_t time) {
    int low = 0, high = map->marks.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (map->marks.items[middle].time <= time)
            low = middle + 1;
        else
            high = middle;
    }
    int launch = low && low < map->marks.count ? map->marks.items[low - 1].launch : -1;
    return launch < 0 ? NULL : &map->launches.items[launch];
}

static void find_tensors(ModelMap *map, const MapLaunch *launch, uint64_t address) {
    LIST_EACH (buffer, launch->buffers)
        if (address - buffer->address < buffer->size)
            LIST_PUSH(map->arena, map->found, buffer->tensor);
}

const Choice *model_map_tensors_at(ModelMap *map, const MapLaunch *launch, const Choice *kernels,
                                   uint64_t address) {
    if (launch)
        find_tensors(map, launch, address);
    for (int i = 0; !launch && kernels && i < kernels->count; i++)
        LIST_EACH (number, map->kernels.items[kernels->items[i]].launches)
            find_tensors(map, &map->launches.items[*number], address);
    return choose(map);
}
