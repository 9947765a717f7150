// A device as a person reads it.
#include <math.h>

#include "tools/machine/device.h"
#include "tools/report/columns.h"
#include "tools/report/display.h"

static const char *show_known(Arena *arena, double number) {
    return number > 0 ? show_number(arena, number) : "";
}

static const char *show_size(Arena *arena, double bytes) {
    int unit = (bytes >= 1 << 20) + (bytes >= 1 << 30);
    return bytes > 0 ? arena_format(arena, "%s %ciB",
                                    show_number(arena, ldexp(bytes, -10 * (unit + 1))), "KMG"[unit])
                     : "";
}

static void print_heading(Text *text, const Device *device) {
    Arena *arena = text->arena;
    text_printf(text, "%s: a %s", printable(arena, device->name), device->gpu ? "GPU" : "CPU");
    if (device->threads > 0)
        text_printf(text, " with %.0f %s%s", device->threads,
                    device->gpu ? "multiprocessor" : "thread", device->threads > 1 ? "s" : "");
    if (device->capability > 0)
        text_printf(text, ", compute capability %.1f", device->capability);
    if (device->target)
        text_printf(text, ", %s", device->target->name);
    if (device->measured)
        text_printf(text, ", measured on %s", printable(arena, device->measured));
    text_append(text, "\n\n");
}

static void print_peaks(Text *text, const Device *device, const char *one) {
    Arena *arena = text->arena;
    Columns table = {.arena = arena, .align = "lrrl"};
    columns_add_all(&table, "GFLOP/s", one, "all", "", NULL);
    for (int peak = 0; peak < PEAK_COUNT; peak++)
        if (device->all.gflops[peak] > 0)
            columns_add_all(&table, peak_name(peak), show_known(arena, device->one.gflops[peak]),
                            show_known(arena, device->all.gflops[peak]),
                            device->tensor_core[peak] ? "on tensor cores" : "", NULL);
    double derived = device_derived_gflops(device);
    if (derived > 0)
        columns_add_all(&table, "f32, derived", show_known(arena, *one ? derived : 0),
                        show_known(arena, derived * device->cores),
                        arena_format(arena, "%.3g GHz x %.0f lanes x %.0f FMA units x 2%s",
                                     device->clock_GHz, device->lanes, device->fma_units,
                                     device->cores > 1
                                         ? arena_format(arena, ", on each of %.0f", device->cores)
                                         : ""),
                        NULL);
    columns_print(text, &table, "");
    if (derived == 0 && device->measured)
        text_append(text, "No peak is derived: this CPU's count of FMA units is not known.\n");
}

void device_print(Text *text, const Device *device) {
    Arena *arena = text->arena;
    const char *one = device->one.GBps[LEVEL_DRAM] > 0 ? "one thread" : "";
    print_heading(text, device);
    print_peaks(text, device, one);
    Columns table = {.arena = arena, .align = "lrrr"};
    columns_add_all(&table, "GB/s", one, "all", "size", NULL);
    for (int level = 0; level < LEVEL_COUNT; level++)
        if (device->all.GBps[level] > 0 || device->cache_bytes[level] > 0)
            columns_add_all(&table, level_name((Level)level),
                            show_known(arena, device->one.GBps[level]),
                            show_known(arena, device->all.GBps[level]),
                            show_size(arena, device->cache_bytes[level]), NULL);
    text_append(text, "\n");
    columns_print(text, &table, "");
    if (device->all.gflops[DTYPE_F32] > 0)
        text_printf(
            text, "\nFrom memory, f32 needs %s FLOPs a byte to reach the peak.\n",
            show_number(arena, device->all.gflops[DTYPE_F32] / device->all.GBps[LEVEL_DRAM]));
    if (device->launch_ns > 0)
        text_printf(text, "An empty kernel adds %s to a stream.\n",
                    show_seconds(arena, 1e-9 * device->launch_ns));
    text_append(text, device->sources.count ? "\nSources:\n" : "");
    LIST_EACH (source, device->sources)
        text_printf(text, "  %s\n", printable(arena, *source));
}
