#include "engine/toolchain/nvrtc.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "runtime/cuda/call.h"
#include "runtime/runtime.h"

enum { HOPPER = 90, MOST_ARCHITECTURES = 256, MOST_LOG_BYTES = 4000 };

// A library, once open, stays so: it is large, and the next compile will want it.
static void *open_in(const char *directory, const char *below, const char *name) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s%s%s", directory, below, name) < (int)sizeof path;
    return fits ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

// A driver runs the cubins of its own major version of CUDA, and of earlier ones.
static void *search(int newest) {
    const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
    for (int major = newest; major >= CUDA_OLDEST_VERSION; major--) {
        char name[32];
        snprintf(name, sizeof name, "libnvrtc.so.%d", major);
        void *library = open_in("", "", name);
        for (int i = 0; !library && i < COUNT_OF(toolkits); i++) {
            if (!toolkits[i] || !*toolkits[i])
                continue;
            library = open_in(toolkits[i], "/lib64/", name);
            library = library ? library : open_in(toolkits[i], "/lib/", name);
        }
        if (library)
            return library;
    }
    return NULL;
}

// NVRTC opens this by name as it compiles, and does not look beside itself. If it is not there
// either, NVRTC's own message says so.
static void open_builtins(void *library, const CudaCompiler *compiler) {
    const struct link_map *map;
    if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) != 0)
        return;
    const char *slash = strrchr(map->l_name, '/');
    char directory[PATH_MAX], name[64];
    snprintf(directory, sizeof directory, "%.*s", slash ? (int)(slash + 1 - map->l_name) : 0,
             map->l_name);
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", compiler->major, compiler->minor);
    open_in(directory, "", name);
}

static bool check(const CudaCompiler *compiler, nvrtcResult result, const char *name, Diag *diag) {
    return result == NVRTC_SUCCESS ||
           diag_fail(diag,
                     result == NVRTC_ERROR_OUT_OF_MEMORY ? EAVES_ERROR_MEMORY
                                                         : EAVES_ERROR_COMPILER,
                     "%s failed: %s", name, compiler->library.nvrtcGetErrorString(result));
}

#define NVRTC_CALL(compiler, diag, name, ...) \
    check(compiler, (compiler)->library.name(__VA_ARGS__), #name, diag)

static void *find_library(int newest, Diag *diag) {
    const char *chosen = getenv("EAVES_LIBNVRTC");
    void *library = chosen && *chosen ? dlopen(chosen, RTLD_NOW | RTLD_LOCAL) : search(newest);
    if (!library && chosen && *chosen)
        diag_fail(diag, EAVES_ERROR_COMPILER, "cannot open NVRTC from EAVES_LIBNVRTC: %s",
                  dlerror());
    else if (!library)
        diag_fail(diag, EAVES_ERROR_COMPILER,
                  "there is no NVRTC, which compiles for the GPU: libnvrtc.so.%d is not in "
                  "the loader's path, CUDA_HOME or /usr/local/cuda. Install the CUDA %d "
                  "toolkit or, for Python, the package nvidia-cuda-nvrtc%s, or set "
                  "EAVES_LIBNVRTC to the library's path",
                  newest, newest, newest == CUDA_OLDEST_VERSION ? "-cu12" : "");
    return library;
}

static bool open_nvrtc(CudaCompiler *compiler, int newest, Diag *diag) {
    void *library = find_library(newest, diag);
    if (!library)
        return false;
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {
#define SYMBOL(result, name, parameters) {#name, offsetof(NvrtcLibrary, name)},
        NVRTC_FUNCTIONS(SYMBOL)};
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function) {
            diag_fail(diag, EAVES_ERROR_COMPILER, "NVRTC is unusable: %s", dlerror());
            return false;
        }
        memcpy((char *)&compiler->library + symbols[i].offset, (void *)&function, sizeof function);
    }
    if (!NVRTC_CALL(compiler, diag, nvrtcVersion, &compiler->major, &compiler->minor))
        return false;
    if (compiler->major < CUDA_OLDEST_VERSION || compiler->major > newest)
        return diag_fail(diag, EAVES_ERROR_COMPILER,
                         "NVRTC is of CUDA %d.%d, but must be of CUDA %d or later, and no later "
                         "than the driver's %d",
                         compiler->major, compiler->minor, CUDA_OLDEST_VERSION, newest);
    open_builtins(library, compiler);
    return true;
}

// A cubin also runs on the later GPUs of its own major capability.
static bool choose_architecture(CudaCompiler *compiler, const CudaAttributes *gpu, Diag *diag) {
    int count, known[MOST_ARCHITECTURES];
    if (!NVRTC_CALL(compiler, diag, nvrtcGetNumSupportedArchs, &count))
        return false;
    if (count > MOST_ARCHITECTURES)
        return diag_fail(diag, EAVES_ERROR_COMPILER, "NVRTC lists %d architectures", count);
    if (!NVRTC_CALL(compiler, diag, nvrtcGetSupportedArchs, known))
        return false;
    for (int i = 0; i < count; i++) {
        if (known[i] / 10 == gpu->major && known[i] % 10 <= gpu->minor &&
            known[i] > compiler->capability)
            compiler->capability = known[i];
    }
    if (!compiler->capability)
        return diag_fail(diag, EAVES_ERROR_COMPILER,
                         "NVRTC %d.%d cannot compile for cuda:%d (%s), whose compute capability is "
                         "%d.%d. Install a later one",
                         compiler->major, compiler->minor, gpu->number, gpu->name, gpu->major,
                         gpu->minor);
    snprintf(compiler->architecture, sizeof compiler->architecture, "sm_%d%s", compiler->capability,
             compiler->capability == HOPPER && gpu->minor == 0 ? "a" : "");
    return true;
}

bool cuda_compiler_find(CudaCompiler *compiler, const CudaAttributes *gpu, Diag *diag) {
    *compiler = (CudaCompiler){0};
    return open_nvrtc(compiler, gpu->driver_version / 1000, diag) &&
           choose_architecture(compiler, gpu, diag);
}

typedef struct Compiling {
    const CudaCompiler *compiler;
    nvrtcProgram program;
    Cubin *cubin;
    Diag *diag;
} Compiling;

static bool fail_with_log(const Compiling *job, nvrtcResult result) {
    const CudaCompiler *compiler = job->compiler;
    size_t size;
    if (!NVRTC_CALL(compiler, job->diag, nvrtcGetProgramLogSize, job->program, &size))
        return false;
    char *log = calloc(size + 1, 1);
    if (!log || result == NVRTC_ERROR_OUT_OF_MEMORY)
        diag_fail(job->diag, EAVES_ERROR_MEMORY, "out of memory");
    else if (NVRTC_CALL(compiler, job->diag, nvrtcGetProgramLog, job->program, log))
        diag_fail(job->diag, EAVES_ERROR_COMPILER, "NVRTC %d.%d failed for %s with %s:\n%.*s",
                  compiler->major, compiler->minor, compiler->architecture,
                  compiler->library.nvrtcGetErrorString(result), MOST_LOG_BYTES, log);
    free(log);
    return false;
}

static bool compile_program(void *state) {
    const Compiling *job = state;
    const CudaCompiler *compiler = job->compiler;
    char architecture[64];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=%s", compiler->architecture);
    // By default subnormals are kept, and quotients and roots are rounded correctly.
    const char *options[] = {architecture, "--fmad=false", "--std=c++17"};
    nvrtcResult result =
        compiler->library.nvrtcCompileProgram(job->program, COUNT_OF(options), options);
    if (result != NVRTC_SUCCESS)
        return fail_with_log(job, result);
    Cubin *cubin = job->cubin;
    if (!NVRTC_CALL(compiler, job->diag, nvrtcGetCUBINSize, job->program, &cubin->size))
        return false;
    cubin->bytes = calloc(cubin->size + 1, 1);
    return cubin->bytes ? NVRTC_CALL(compiler, job->diag, nvrtcGetCUBIN, job->program, cubin->bytes)
                        : diag_fail(job->diag, EAVES_ERROR_MEMORY, "out of memory");
}

bool cuda_compile(const CudaCompiler *compiler, const char *source, Cubin *cubin, Diag *diag) {
    Compiling job = {.compiler = compiler, .cubin = cubin, .diag = diag};
    *cubin = (Cubin){0};
    if (!NVRTC_CALL(compiler, diag, nvrtcCreateProgram, &job.program, source, "eaves.cu", 0, NULL,
                    NULL))
        return false;
    // NVRTC folds constants in this process, whose floating-point state is the user's.
    bool compiled = rt_with_default_floats(compile_program, &job);
    if (NVRTC_CALL(compiler, diag, nvrtcDestroyProgram, &job.program) && compiled)
        return true;
    free(cubin->bytes);
    *cubin = (Cubin){0};
    return false;
}

bool cuda_build(CudaDevice *device, const char *source, CUmodule *module, Diag *diag) {
    CudaCompiler compiler;
    Cubin cubin;
    if (!cuda_compiler_find(&compiler, cuda_attributes(device), diag) ||
        !cuda_compile(&compiler, source, &cubin, diag))
        return false;
    bool loaded = cuda_module_load(device, cubin.bytes, module, diag);
    free(cubin.bytes);
    return loaded;
}
