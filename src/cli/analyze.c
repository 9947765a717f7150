// `eaves analyze`: work, traffic, roof and estimate for each kernel, without running.
#include "cli/analyze.h"

#include "cli/report.h"
#include "cli/terminal.h"

typedef struct Listing {
    const char *older;
    bool all;
} Listing;

enum { OPTION_DIFF, OPTION_ALL };

static bool apply_listing(Invocation *invocation, void *state, const Option *option,
                          const char *value) {
    (void)invocation;
    Listing *listing = state;
    if (option->id == OPTION_DIFF)
        listing->older = value;
    else
        listing->all = true;
    return true;
}

const OptionGroup analysis_options = {
    (const Option[]){
        {"--diff", NULL, "OLD.json", OPTION_DIFF, 0,
         "say what has changed since an earlier JSON report"},
        {"--all", NULL, NULL, OPTION_ALL, 0,
         "list every kernel in the text, not just the first 25"},
        {0},
    },
    sizeof(Listing),
    apply_listing,
};

bool report_analysis(Invocation *invocation, const Analysis *analysis, Text *text, json_t *extra) {
    static const char *const formats[] = {[FORMAT_TEXT] = "text",
                                          [FORMAT_JSON] = "json",
                                          [FORMAT_JSONL] = "jsonl",
                                          [FORMAT_HTML] = "html"};
    const Listing *listing = arguments_state(invocation, &analysis_options);
    return analysis_write(text, analysis, formats[invocation->format], listing->older,
                          listing->all ? INT32_MAX : USUAL_ROWS, extra, invocation->diag);
}

static bool apply_device(Invocation *invocation, void *state, const Option *option,
                         const char *value) {
    (void)invocation;
    (void)option;
    *(const char **)state = value;
    return true;
}

static const OptionGroup device_option = {
    (const Option[]){
        {"--device", NULL, "DEVICE", 0, 0,
         "cpu, cuda[:N], a known machine such as a100, or a JSON file"},
        {0},
    },
    sizeof(const char *),
    apply_device,
};

typedef struct Outcome {
    Invocation *invocation;
    Analysis *analysis;
} Outcome;

static bool write_outcome(void *state) {
    const Outcome *outcome = state;
    Text text = {.arena = outcome->invocation->arena};
    return report_analysis(outcome->invocation, outcome->analysis, &text, NULL) &&
           report_text(outcome->invocation, &text);
}

static bool execute(Invocation *invocation) {
    const char *name = *(const char **)arguments_state(invocation, &device_option);
    Compilation compilation = {
        .options = invocation->options, .diag = invocation->diag, .path = invocation->model};
    Outcome outcome = {invocation, NULL};
    Device device;
    watch_begin(invocation->options);
    if (!name ||
        device_find(invocation->arena, name, false, invocation->options, &device, invocation->diag))
        outcome.analysis = analysis_without_running(compilation, name ? &device : NULL);
    watch_end();
    if (!outcome.analysis)
        return false;
    bool ok = arena_guard(invocation->arena, invocation->diag, write_outcome, &outcome);
    eaves_analysis_free(&outcome.analysis->public);
    return ok;
}

const Command command_analyze = {
    .traits = COMPILES | THREADED | OPTIMIZES | REPORTS | DRAWS,
    .name = "analyze",
    .usage = "MODEL [--device DEVICE] [--dim NAME=N]...",
    .summary = "count each kernel's FLOPs and bytes, and predict its time, without running",
    .details =
        "Gives each kernel's FLOPs, bytes, bound, roof time and estimated time, with advice. It "
        "runs\n"
        "no model, and the device need not be here. This machine is measured on first use, as by\n"
        "`eaves device`. --format=html draws the roofline.\n",
    .run = execute,
    .operand = "model",
    .groups = {&device_option, &analysis_options},
};
