#include "driver/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "driver/error.h"

static const eaves_options defaults = {.math = MATH_REPRO};

const eaves_options *options_or_defaults(const eaves_options *options) {
    return options ? options : &defaults;
}

// With no GPU to ask, the code suits any. Running it is what reports the lack.
static const Target *native_gpu(int number) {
    CudaAttributes gpu;
    Diag diag = {0};
    bool found = cuda_describe(number, &gpu, &diag);
    diag_clear(&diag);
    return found ? target_cuda_for(gpu.major, gpu.minor) : target_cuda();
}

const Target *options_target(const eaves_options *options) {
    if (options->target && options->target->gpu == options->on_gpu)
        return options->target;
    return options->on_gpu ? native_gpu(options->gpu_number) : target_find("native");
}

eaves_options *eaves_options_new(void) {
    eaves_options *options = malloc(sizeof *options);
    if (options)
        *options = defaults;
    return options;
}

void eaves_options_free(eaves_options *options) {
    if (options)
        arena_free(&options->arena);
    free(options);
}

void eaves_options_set_progress(eaves_options *options, eaves_progress *progress, void *state) {
    options->progress = (Progress){.report = progress, .state = state};
}

void eaves_options_set_warning(eaves_options *options, eaves_listener *listener, void *state) {
    options->warning = (Listener){listener, state};
}

void eaves_options_set_dump(eaves_options *options, eaves_listener *listener, void *state) {
    options->dump = (Listener){listener, state};
}

void progress_watch_run(const Progress *progress, eaves_context *context) {
    if (progress->watch_run)
        progress->watch_run(context);
}

bool progress_report(const Progress *progress, const char *phase, int done, int total, Diag *diag) {
    if (progress->report && progress->report(progress->state, phase, done, total))
        return diag_fail(diag, EAVES_ERROR_CANCELLED, "cancelled");
    return true;
}

typedef struct Setting {
    eaves_options *options;
    const char *key, *value;
    Diag diag;
} Setting;

static bool refuse(Setting *setting, const char *wanted) {
    return diag_fail(&setting->diag, EAVES_ERROR_ARGUMENT, "%s must be %s, not '%s'", setting->key,
                     wanted, setting->value);
}

static bool parse_count(const char *text, int64_t most, int64_t *count) {
    char *end;
    *count = strtoll(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && *count <= most;
}

static bool set_math(Setting *setting) {
    static const char *const names[] = {
        [MATH_STRICT] = "strict", [MATH_REPRO] = "repro", [MATH_FAST] = "fast"};
    for (int mode = 0; mode < COUNT_OF(names); mode++) {
        if (strcmp(setting->value, names[mode]) == 0) {
            setting->options->math = (MathMode)mode;
            return true;
        }
    }
    return refuse(setting, "strict, repro or fast");
}

const Target *options_find_isa(const char *name) {
    return strcmp(name, "sm_80") == 0    ? target_cuda()
           : strcmp(name, "sm_90a") == 0 ? target_cuda_for(9, 0)
                                         : target_find(name);
}

static bool set_isa(Setting *setting) {
    const Target *target = options_find_isa(setting->value);
    if (target) {
        setting->options->on_gpu |= target->gpu;
        setting->options->target = target;
        return true;
    }
    Text names = {.arena = &setting->options->arena};
    text_append(&names, "native");
    for (int i = 0; target_at(i); i++)
        text_printf(&names, ", %s", target_at(i)->name);
    text_append(&names, ", sm_80 or sm_90a");
    return refuse(setting, text_string(&names));
}

static bool set_device(Setting *setting) {
    const char *name = setting->value;
    int64_t number = 0;
    bool on_gpu = strcmp(name, "cuda") == 0 ||
                  (strncmp(name, "cuda:", 5) == 0 && parse_count(name + 5, INT32_MAX, &number));
    if (!on_gpu && strcmp(name, "cpu") != 0)
        return refuse(setting, "cpu, cuda or cuda:N");
    setting->options->on_gpu = on_gpu;
    setting->options->gpu_number = (int)number;
    return true;
}

static bool set_threads(Setting *setting) {
    int64_t count;
    if (!parse_count(setting->value, RT_MAX_THREADS, &count))
        return refuse(setting, arena_format(&setting->options->arena, "a number from 0 to %d",
                                            RT_MAX_THREADS));
    setting->options->threads = (int)count;
    return true;
}

// A negative seed stands for its two's complement.
static bool set_seed(Setting *setting) {
    const char *text = setting->value, *digits = text + (*text == '-');
    char *end;
    errno = 0;
    uint64_t seed = digits > text ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
    if (*digits < '0' || *digits > '9' || *end || errno)
        return refuse(setting, "an integer that fits 64 bits");
    setting->options->seeded = true;
    setting->options->seed = seed;
    return true;
}

static const char *copy_up_to(Setting *setting, const char *end) {
    return arena_format(&setting->options->arena, "%.*s", (int)(end - setting->value),
                        setting->value);
}

static bool set_dim(Setting *setting) {
    eaves_options *options = setting->options;
    const char *equals = strrchr(setting->value, '=');
    DimBinding binding;
    if (!equals || equals == setting->value ||
        !parse_count(equals + 1, EXPR_SYMBOL_MAX, &binding.value))
        return refuse(setting, "NAME=N, with N from 0 to 2147483647");
    binding.name = copy_up_to(setting, equals);
    LIST_EACH (earlier, options->dims) {
        if (strcmp(earlier->name, binding.name) == 0) {
            *earlier = binding;
            return true;
        }
    }
    LIST_PUSH(&options->arena, options->dims, binding);
    return true;
}

static bool set_schedule(Setting *setting) {
    eaves_options *options = setting->options;
    const char *equals = strchr(setting->value, '=');
    if (!equals || equals == setting->value)
        return refuse(setting, "KERNEL=TEXT");
    ScheduleText schedule = {copy_up_to(setting, equals),
                             arena_format(&options->arena, "%s", equals + 1)};
    LIST_EACH (earlier, options->schedules) {
        if (strcmp(earlier->kernel, schedule.kernel) == 0) {
            *earlier = schedule;
            return true;
        }
    }
    LIST_PUSH(&options->arena, options->schedules, schedule);
    return true;
}

static bool set_input_text(Setting *setting, InputTexts *texts, const char *end_of_name) {
    Arena *arena = &setting->options->arena;
    InputText item = {copy_up_to(setting, end_of_name),
                      arena_format(arena, "%s", end_of_name + (*end_of_name == '='))};
    LIST_EACH (earlier, *texts) {
        if (strcmp(earlier->name, item.name) == 0) {
            *earlier = item;
            return true;
        }
    }
    LIST_PUSH(arena, *texts, item);
    return true;
}

// The numbers are read once the input's type is known.
static bool set_value(Setting *setting) {
    const char *equals = strrchr(setting->value, '=');
    if (!equals || equals == setting->value)
        return refuse(setting, "NAME=A,B,...");
    return set_input_text(setting, &setting->options->values, equals);
}

static bool is_identifier(const char *text) {
    bool valid = *text && !isdigit((unsigned char)*text);
    for (; *text; text++)
        valid &= isalnum((unsigned char)*text) || *text == '_';
    return valid;
}

static bool is_shape(Arena *arena, const char *text) {
    for (const char *end = text; *end; text = end + 1) {
        end = text + strcspn(text, ",");
        const char *item = arena_format(arena, "%.*s", (int)(end - text), text);
        int64_t extent;
        if (strcmp(item, "?") != 0 && !is_identifier(item) &&
            !parse_count(item, EXPR_SYMBOL_MAX, &extent))
            return false;
    }
    return true;
}

static bool set_shape(Setting *setting) {
    const char *equals = strrchr(setting->value, '=');
    if (!equals || equals == setting->value || !is_shape(&setting->options->arena, equals + 1))
        return refuse(setting, "NAME=A,B,..., each a number from 0 to 2147483647, a name, or ?");
    return set_input_text(setting, &setting->options->shapes, equals);
}

static bool set_extents(Setting *setting) {
    bool any = strcmp(setting->value, "any") == 0;
    if (!any && strcmp(setting->value, "usual") != 0)
        return refuse(setting, "usual or any");
    setting->options->any_extents = any;
    return true;
}

static bool set_ranks(Setting *setting) {
    RankValues ranks = {.given = true};
    const char *item = setting->value;
    for (bool more = strcmp(item, "usual") != 0; more; more = *item++ != '\0') {
        int length = (int)strcspn(item, ",");
        int64_t value;
        if (ranks.count == MAX_RANK_CHOICES ||
            !parse_count(arena_format(&setting->options->arena, "%.*s", length, item), INT32_MAX,
                         &value))
            return refuse(setting, "usual, or up to 64 numbers between commas");
        ranks.at[ranks.count++] = (int)value;
        item += length;
    }
    setting->options->ranks = ranks;
    return true;
}

static bool set_feed(Setting *setting) {
    return set_input_text(setting, &setting->options->feeds, strchr(setting->value, '\0'));
}

static bool add_steps(const char *word, size_t length, unsigned *steps) {
    static const struct {
        const char *name;
        unsigned steps;
    } words[] = {
        {"O2", ALL_STEPS},
        {"none", 0},
        {"transpose", STEP_TRANSPOSE},
        {"tiling", STEP_TILING},
        {"vectorize", STEP_VECTORIZE},
        {"parallel", STEP_PARALLEL},
        {"fuse", STEP_FUSE},
    };
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (strlen(words[i].name) == length && memcmp(words[i].name, word, length) == 0) {
            *steps |= words[i].steps;
            return true;
        }
    }
    return false;
}

static bool set_optimize(Setting *setting) {
    unsigned steps = 0;
    const char *word = setting->value;
    do {
        size_t length = strcspn(word, ",");
        if (!add_steps(word, length, &steps))
            return refuse(setting, "O2, none, or some of transpose,tiling,vectorize,parallel,fuse");
        word += length;
    } while (*word++);
    setting->options->skipped = ALL_STEPS & ~steps;
    return true;
}

static bool set_engine(Setting *setting) {
    bool interpret = strcmp(setting->value, "interpreter") == 0;
    if (!interpret && strcmp(setting->value, "compiler") != 0)
        return refuse(setting, "compiler or interpreter");
    setting->options->interpret = interpret;
    return true;
}

static bool set_entry(Setting *setting) {
    const char *name = setting->value + (*setting->value == '@');
    if (!*name)
        return refuse(setting, "the name of a function");
    setting->options->entry = arena_format(&setting->options->arena, "%s", name);
    return true;
}

// Each compile reads the file anew.
static bool set_tuning(Setting *setting) {
    if (!*setting->value)
        return refuse(setting, "the path of a file");
    setting->options->tuning = arena_format(&setting->options->arena, "%s", setting->value);
    return true;
}

static bool remember(Setting *setting) {
    Arena *arena = &setting->options->arena;
    LIST_PUSH(arena, setting->options->history,
              (OptionText){arena_format(arena, "%s", setting->key),
                           arena_format(arena, "%s", setting->value)});
    return true;
}

static const struct {
    const char *key;
    bool (*set)(Setting *setting);
} setters[] = {
    {"math", set_math},       {"isa", set_isa},           {"device", set_device},
    {"threads", set_threads}, {"dim", set_dim},           {"schedule", set_schedule},
    {"value", set_value},     {"shape", set_shape},       {"feed", set_feed},
    {"engine", set_engine},   {"optimize", set_optimize}, {"entry", set_entry},
    {"tuning", set_tuning},   {"extents", set_extents},   {"ranks", set_ranks},
    {"seed", set_seed},
};

static bool apply(void *state) {
    Setting *setting = state;
    for (int i = 0; i < COUNT_OF(setters); i++) {
        if (strcmp(setting->key, setters[i].key) == 0)
            return setters[i].set(setting) && remember(setting);
    }
    return diag_fail(&setting->diag, EAVES_ERROR_ARGUMENT, "there is no option '%s'", setting->key);
}

eaves_error *eaves_options_set(eaves_options *options, const char *key, const char *value) {
    Setting setting = {options, key, value, {0}};
    if (!options)
        fail_for_memory(&setting.diag); // the result of eaves_options_new
    else if (arena_guard(&options->arena, &setting.diag, apply, &setting))
        return NULL;
    return error_from_diag(&setting.diag);
}
