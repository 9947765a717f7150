#include "tools/bench/request.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

const char *const measure_names[] = {"case_end_to_end", "dispatch_complete", NULL};
const char *const interleave_names[] = {"balanced", "ABABA", "round_robin", NULL};
const char *const bundle_policy_names[] = {"minimal", "debug", "full", NULL};
// Indexed by a set of Sanitizer.
const char *const sanitizer_names[] = {"none", "asan", "ubsan", "asan,ubsan", NULL};

static eaves_bench_request defaults; // written once

static void set_defaults(void) {
    option_set_defaults(&bench_options, &defaults);
}

const eaves_bench_request *request_or_defaults(const eaves_bench_request *request) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_defaults);
    return request ? request : &defaults;
}

eaves_bench_request *eaves_bench_request_new(void) {
    eaves_bench_request *request = malloc(sizeof *request);
    return request ? memcpy(request, request_or_defaults(NULL), sizeof *request) : NULL;
}

void eaves_bench_request_free(eaves_bench_request *request) {
    if (request)
        arena_free(&request->arena);
    free(request);
}

void eaves_bench_request_set_listener(eaves_bench_request *request, eaves_listener *listener,
                                      void *state) {
    request->events = (Listener){listener, state};
}

static bool parse_benchmarks(const OptionValue *value) {
    eaves_bench_request *request = value->target;
    StringList names = option_split(value->arena, value->text);
    LIST_EACH (written, names) {
        const char *name = *written + (**written == '@');
        if (!*name)
            return option_refuse(value, "@NAME, or several between commas");
        LIST_PUSH(value->arena, request->benchmarks, name);
    }
    return true;
}

static bool parse_sample(const OptionValue *value) {
    eaves_bench_request *request = value->target;
    uint64_t sample;
    if (!option_read_integer(value, &sample))
        return false;
    request->has_sample = true;
    request->sample = (int64_t)sample;
    return true;
}

// It also takes the C compiler's names.
static bool parse_sanitizer(const OptionValue *value) {
    static const char *const long_names[] = {"none", "address", "undefined", "address,undefined",
                                             NULL};
    int set = option_find_choice(sanitizer_names, value->text);
    set = set < 0 ? option_find_choice(long_names, value->text) : set;
    if (set < 0)
        return option_refuse(value, "'none', 'asan', 'ubsan' or 'asan,ubsan'");
    ((eaves_bench_request *)value->target)->sanitizers = set;
    return true;
}

// Unlike OPTION_STRINGS, a word of a command line may be empty.
static bool parse_argument(const OptionValue *value) {
    LIST_PUSH(value->arena, ((eaves_bench_request *)value->target)->arguments, value->text);
    return true;
}

#define FIELD(name) OPTION_FIELD(eaves_bench_request, name)

// The history goes into a bundle, so an option that a replay must not inherit is `unrecorded`.
static const Option rows[] = {
    {"benchmark", OPTION_CUSTOM, .parse = parse_benchmarks, .syntax = "@NAME,...",
     .by_default = "every benchmark", .help = "what to measure"},
    {"sample", OPTION_CUSTOM, .parse = parse_sample, .syntax = "N", .most = INT32_MAX,
     .help = "only this sample of each, counting from 0"},
    {"dry-run", OPTION_FLAG, FIELD(dry_run), .unrecorded = true,
     .help = "check the file and show the plan; run nothing"},
    {"input", OPTION_FILES, FIELD(inputs), .syntax = "NAME=FILE",
     .help = "an input, from .npy, ONNX .pb or raw .bin"},
    {"expect", OPTION_FILES, FIELD(expected), .syntax = "NAME=FILE",
     .help = "what an output should be, likewise"},
    {"atol", OPTION_REAL, FIELD(atol), .syntax = "X", .most = 1e9, .by_default = "1e-3",
     .help = "for a model with no cases, where bits may differ"},
    {"rtol", OPTION_REAL, FIELD(rtol), .syntax = "X", .most = 1e9, .by_default = "1e-3",
     .help = "likewise"},
    {"measure", OPTION_CHOICE, FIELD(measure), .choices = measure_names,
     .by_default = "case_end_to_end", .help = "time the whole case, or the call alone"},
    {"batch-size", OPTION_INTEGER, FIELD(batch_size), .syntax = "N", .least = 1, .most = 1e6,
     .by_default = "1", .help = "operations between two readings of the clock"},
    {"warmup-iterations", OPTION_INTEGER, FIELD(warmup_iterations), .syntax = "N", .most = 1e9,
     .by_default = "2", .help = "batches that are run first, and not timed"},
    {"min-time-ms", OPTION_REAL, FIELD(min_time_ms), .syntax = "MS", .most = 1e9,
     .by_default = "250", .help = "time each candidate for at least this long"},
    {"min-samples", OPTION_INTEGER, FIELD(min_samples), .syntax = "N", .least = 1, .most = 1e9,
     .by_default = "3", .help = "and for at least this many batches"},
    {"input-ring-count", OPTION_INTEGER, FIELD(ring_count), .syntax = "N", .least = 1, .most = 1e9,
     .help = "sets of inputs to rotate; 1 is hot (default: past the caches)"},
    {"sanitizer", OPTION_CUSTOM, .parse = parse_sanitizer, .syntax = "KIND",
     .help = "build the code under asan, ubsan or asan,ubsan"},
    {"profile-final-batch", OPTION_CHOICE, FIELD(profile), OPTION_CHOICES("false", "true"),
     .help = "time each launch of one more batch, outside the score"},
    {"compare", OPTION_CUSTOM, .parse = request_parse_contenders, .syntax = "A,B,...",
     .help = "a baseline and its candidates (see above)"},
    {"interleave", OPTION_CHOICE, FIELD(interleave), .choices = interleave_names,
     .by_default = "balanced", .help = "the order of their turns"},
    {"repetitions", OPTION_INTEGER, FIELD(repetitions), .syntax = "N", .least = 1, .most = 1e5,
     .help = "of that order (default: 12 to 200, as time allows)"},
    {"min-speed", OPTION_REAL, FIELD(min_speed), .syntax = "SHARE", .least = 1e-6, .most = 1e6,
     .help = "fail a candidate below this share of the baseline's speed"},
    {"artifact-bundle-dir", OPTION_STRING, FIELD(bundle), .syntax = "DIR", .unrecorded = true,
     .help = "keep the result and all that made it"},
    {"artifact-bundle-policy", OPTION_CHOICE, FIELD(bundle_policy), .choices = bundle_policy_names,
     .by_default = "minimal", .unrecorded = true, .help = "how much to keep"},
    {"replay", OPTION_STRING, FIELD(replay), .syntax = "DIR", .unrecorded = true,
     .help = "run a bundle's experiment again, in place of MODEL"},
    {"argument", OPTION_CUSTOM, .parse = parse_argument, .syntax = "WORD", .unrecorded = true,
     .help = "a word of the command line that the result records"},
    {0},
};

const OptionTable bench_options = {rows, sizeof(eaves_bench_request),
                                   .unknown = "a benchmark has no setting",
                                   .history = offsetof(eaves_bench_request, history)};

eaves_error *eaves_bench_request_set(eaves_bench_request *request, const char *key,
                                     const char *value) {
    return options_set_from_api(&bench_options, request, request ? &request->arena : NULL, key,
                                value);
}

static const char *find_contradiction(const eaves_bench_request *request) {
    int contenders = request->contenders.count;
    if (contenders == 1)
        return "--compare needs a baseline and at least one candidate";
    if (!contenders && (request->interleave || request->repetitions || request->min_speed > 0))
        return "--interleave, --repetitions and --min-speed need --compare";
    if (request->interleave == INTERLEAVE_ABABA && contenders > 2)
        return "--interleave=ABABA takes a baseline and one candidate; use round_robin for more";
    if (request->ring_count > 1 && request->measure != MEASURE_DISPATCH)
        return "--input-ring-count needs --measure=dispatch_complete: a whole case makes its own "
               "inputs";
    if (request->bundle_policy && !request->bundle)
        return "--artifact-bundle-policy needs --artifact-bundle-dir";
    return NULL;
}

bool request_check(const eaves_bench_request *request, Diag *diag) {
    const char *contradiction = find_contradiction(request);
    return !contradiction || diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s", contradiction);
}
