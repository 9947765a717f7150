// The options of a benchmark: eaves_bench_request, and the table that parses them.
#ifndef EAVES_TOOLS_BENCH_REQUEST_H
#define EAVES_TOOLS_BENCH_REQUEST_H

#include "engine/options.h"

enum { MAX_CANDIDATES = 64 };

// These index the lists of names below.
enum { MEASURE_CASE, MEASURE_DISPATCH };
enum { INTERLEAVE_BALANCED, INTERLEAVE_ABABA, INTERLEAVE_ROUND_ROBIN };
enum { BUNDLE_MINIMAL, BUNDLE_DEBUG, BUNDLE_FULL };
extern const char *const measure_names[], *const interleave_names[], *const bundle_policy_names[],
                                                                         *const sanitizer_names[];

typedef StringList Strings;

// One item of "compare". A NULL field leaves that choice to the rest of the request.
typedef struct Contender {
    const char *label; // as it is written
    const char *benchmark;
    const char *model;
    const char *library, *symbol;
    OptionTexts options;
} Contender;

struct eaves_bench_request {
    Arena arena;
    OptionTexts history; // the settings that define the experiment, for repeating it

    Strings benchmarks, inputs, expected, arguments;
    bool has_sample; // or else every sample is run
    int64_t sample;
    double atol, rtol;
    int dry_run, profile;

    int measure;
    int sanitizers; // a set of Sanitizer
    int64_t batch_size, warmup_iterations, min_samples;
    int64_t ring_count; // 0 to choose it
    double min_time_ms;

    LIST(Contender) contenders;
    int interleave;
    int64_t repetitions; // 0 to choose them
    double min_speed;    // 0 for none

    const char *bundle, *replay;
    int bundle_policy;

    Listener events;
    // If set, is called when a library must be loaded ahead of all others. It starts the program
    // again with that in LD_PRELOAD, or returns if it cannot.
    void (*restart)(void *state, const char *library);
    void *restart_state;
};

extern const OptionTable bench_options; // its target is an eaves_bench_request

const eaves_bench_request *request_or_defaults(const eaves_bench_request *request);
// Fails with EAVES_ERROR_ARGUMENT if the settings contradict each other.
MUST_USE bool request_check(const eaves_bench_request *request, Diag *diag);

// contenders.c. Adds the items of a "compare" list.
MUST_USE bool request_parse_contenders(const OptionValue *value);

#endif
