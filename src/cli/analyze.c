// `eaves analyze`: work, traffic, roof and estimate for each kernel, without running.
#include "cli/analyze.h"

#include "cli/report.h"
#include "cli/terminal.h"

typedef struct Listing {
    const char *older;
    bool all;
} Listing;

static const Option listing_rows[] = {
    {"diff", OPTION_STRING, OPTION_FIELD(Listing, older), .syntax = "OLD.json",
     .help = "say what has changed since an earlier JSON report"},
    {"all", OPTION_FLAG, OPTION_FIELD(Listing, all),
     .help = "list every kernel in the text, not just the first 25"},
    {0},
};
const OptionTable analysis_options = {listing_rows, .target_size = sizeof(Listing)};

bool report_analysis(Invocation *invocation, const Analysis *analysis, Text *text, json_t *extra) {
    const Listing *listing = arguments_target(invocation, &analysis_options);
    return analysis_write(text, analysis, format_names[invocation->format], listing->older,
                          listing->all ? INT32_MAX : USUAL_ROWS, extra, invocation->diag);
}

static const Option device_rows[] = {
    {"device", OPTION_STRING, .syntax = "DEVICE",
     .help = "cpu, cuda[:N], a known machine such as a100, or a JSON file"},
    {0},
};
// Its target is the string alone.
static const OptionTable device_option = {device_rows, .target_size = sizeof(const char *)};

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
    const char *name = *(const char **)arguments_target(invocation, &device_option);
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
    .needs_graph = true,
    .tables = {&device_option, &analysis_options, &compile_options, &page_options},
    .omits = {"engine", "seed"},
};
