// Watches a deployed model. Linked with net.c, net_main.c and -Wl,--wrap=net_run, it repeats the
// program's run, and prints three numbers: the allocations up to the end of the first run, those in
// the repeats, and the process's peak resident bytes. It counts by standing in for glibc's
// allocator and for mmap.
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REPEATS = 5 };

void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

int run_once(void *context, void *inputs, void *outputs, void *error) __asm__("__real_net_run");
int run_watched(void *context, void *inputs, void *outputs, void *error) __asm__("__wrap_net_run");

static atomic_long allocations;

static void *counted(void *memory) {
    allocations++;
    return memory;
}

void *malloc(size_t size) {
    return counted(glibc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return counted(glibc_calloc(count, size));
}

void *realloc(void *memory, size_t size) {
    return counted(glibc_realloc(memory, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return counted(glibc_memalign(alignment, size));
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = aligned_alloc(alignment, size);
    return *memory ? 0 : ENOMEM;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): this is how the kernel returns an address
    return counted((void *)syscall(SYS_mmap, address, size, protection, flags, file, offset));
}

// Not from getrusage, whose figure starts at the parent process's.
static long peak_resident_bytes(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return -1;
    static const char key[] = "VmHWM:";
    long bytes = -1;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, key, sizeof key - 1) == 0)
            bytes = 1024 * strtol(line + sizeof key - 1, NULL, 10);
    fclose(status);
    return bytes;
}

int run_watched(void *context, void *inputs, void *outputs, void *error) {
    int status = run_once(context, inputs, outputs, error);
    long first = allocations;
    for (int i = 0; i < REPEATS && status == 0; i++)
        status = run_once(context, inputs, outputs, error);
    long repeated = allocations - first;
    printf("%ld %ld %ld\n", first, repeated, peak_resident_bytes());
    return status;
}
