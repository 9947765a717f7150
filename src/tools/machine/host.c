// What Linux and the CPU say about this machine.
#include "tools/machine/host.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "runtime/runtime.h"

typedef struct Line {
    char text[256];
} Line;

// The first line of a file about one CPU, or "" if there is none.
static Line read_about(Arena *arena, int cpu, const char *name) {
    Line line = {""};
    FILE *file = fopen(arena_format(arena, "/sys/devices/system/cpu/cpu%d/%s", cpu, name), "re");
    if (file && !fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

// How many of the CPUs in a list such as "0-3,8" this process may use; at least 1.
static int count_allowed(const char *list, const cpu_set_t *allowed) {
    int count = 0;
    for (char *end; *list >= '0' && *list <= '9'; list = end + (*end == ',')) {
        long first = strtol(list, &end, 10), last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        for (long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            count += CPU_ISSET(cpu, allowed) != 0;
    }
    return count ? count : 1;
}

static Line read_about_cache(Arena *arena, int cpu, int index, const char *name) {
    return read_about(arena, cpu, arena_format(arena, "cache/index%d/%s", index, name));
}

static void describe_caches(Arena *arena, int cpu, const cpu_set_t *allowed, Device *device) {
    for (int index = 0;; index++) {
        long number = strtol(read_about_cache(arena, cpu, index, "level").text, NULL, 10);
        if (number < 1 || number > 3)
            return;
        if (read_about_cache(arena, cpu, index, "type").text[0] == 'I')
            continue;
        int level = LEVEL_L1 + (int)number - 1;
        device->cache_bytes[level] =
            1024 * strtod(read_about_cache(arena, cpu, index, "size").text, NULL);
        device->cache_ways[level] =
            strtod(read_about_cache(arena, cpu, index, "ways_of_associativity").text, NULL);
        device->cache_sharers[level] =
            count_allowed(read_about_cache(arena, cpu, index, "shared_cpu_list").text, allowed);
    }
}

#ifdef __x86_64__
// In units as wide as the target's vectors. Intel's AVX-512 cores have one or two, and do not say.
static double count_fma_units(int lanes) {
    unsigned signature = 0, unused[3];
    __get_cpuid(1, &signature, &unused[0], &unused[1], &unused[2]);
    unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    unsigned model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
    if (__builtin_cpu_is("intel"))
        return lanes == 8 ? 2 : 0;
    if (!__builtin_cpu_is("amd") || lanes < 8)
        return 0;
    if (family == 0x17) // the first Zen splits a vector in two
        return model < 0x30 ? 1 : 2;
    if (family == 0x19) // and so does Zen 4 with AVX-512
        return lanes == 16 ? 1 : 2;
    return 0;
}

static void describe_core(Arena *arena, int cpu, Device *device) {
    (void)cpu;
    unsigned words[13] = {0};
    for (unsigned i = 0, *at = words; i < 3; i++, at += 4)
        __get_cpuid(0x80000002 + i, &at[0], &at[1], &at[2], &at[3]);
    const char *brand = (const char *)words;
    brand += strspn(brand, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ')
        length--;
    device->name = length ? arena_format(arena, "%.*s", length, brand) : "x86-64";
    device->fma_units = count_fma_units(device->target->lanes);
}
#else
static void describe_core(Arena *arena, int cpu, Device *device) {
    static const struct {
        unsigned long maker, part; // part 0 is any
        const char *name;
        int fma_units;
    } cores[] = {
        {0x41, 0xd0c, "Neoverse N1", 2}, {0x41, 0xd49, "Neoverse N2", 2},
        {0x41, 0xd40, "Neoverse V1", 4}, {0x41, 0xd4f, "Neoverse V2", 4},
        {0x61, 0, "Apple silicon", 0},
    };
    unsigned long id =
        strtoul(read_about(arena, cpu, "regs/identification/midr_el1").text, NULL, 16);
    device->name = "AArch64";
    for (int i = 0; i < COUNT_OF(cores); i++) {
        if (cores[i].maker == (id >> 24 & 0xff) &&
            (!cores[i].part || cores[i].part == (id >> 4 & 0xfff))) {
            device->name = cores[i].name;
            device->fma_units = cores[i].fma_units;
        }
    }
}
#endif

void host_describe(Arena *arena, Device *device) {
    *device = (Device){.target = target_find("native"), .threads = rt_available_cpus()};
    device->lanes = device->target->lanes;
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    int cpu = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        while (!CPU_ISSET(cpu, &allowed))
            cpu++;
    int siblings =
        count_allowed(read_about(arena, cpu, "topology/thread_siblings_list").text, &allowed);
    device->cores = fmin(device->threads, fmax(1, floor((double)CPU_COUNT(&allowed) / siblings)));
    describe_core(arena, cpu, device);
    describe_caches(arena, cpu, &allowed, device);

    // Some virtual machines hide their caches.
    const double assumed[] = {[LEVEL_L1] = 32 << 10, [LEVEL_L2] = device->target->l2_bytes};
    for (int level = LEVEL_L1; level <= LEVEL_L2; level++) {
        if (device->cache_bytes[level] > 0)
            continue;
        device->cache_bytes[level] = assumed[level];
        device->cache_sharers[level] = 1;
        LIST_PUSH(arena, device->sources,
                  arena_format(arena, "the size of %s is assumed: the system does not give it",
                               level_name((Level)level)));
    }
}
