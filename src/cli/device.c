// `eaves device`: measures and describes this machine, or describes another.
#include "analyze/device.h"

#include "cli/report.h"
#include "cli/terminal.h"

typedef struct Choice {
    const char *name;
    bool afresh;
} Choice;

enum { OPTION_DEVICE, OPTION_MEASURE };

static bool apply(Invocation *invocation, void *state, const Option *option, const char *value) {
    (void)invocation;
    Choice *choice = state;
    if (option->id == OPTION_DEVICE)
        choice->name = value;
    else
        choice->afresh = true;
    return true;
}

static const OptionGroup choice_options = {
    (const Option[]){
        {"--device", NULL, "DEVICE", OPTION_DEVICE, 0, "the same as the operand"},
        {"--measure", NULL, NULL, OPTION_MEASURE, 0, "measure again, and replace the kept figures"},
        {0},
    },
    sizeof(Choice),
    apply,
};

static bool check(Invocation *invocation) {
    Choice *choice = arguments_state(invocation, &choice_options);
    if (choice->name && invocation->model)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "only one device may be given");
    choice->name = choice->name ? choice->name : invocation->model;
    return !choice->afresh || device_is_here(choice->name) ||
           diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                     "only this machine and its GPUs can be measured, not '%s'", choice->name);
}

static bool execute(Invocation *invocation) {
    const Choice *choice = arguments_state(invocation, &choice_options);
    Device device;
    watch_begin(invocation->options);
    bool found = device_find(invocation->arena, choice->name, choice->afresh, invocation->options,
                             &device, invocation->diag);
    watch_end();
    if (!found)
        return false;
    if (invocation->format != FORMAT_TEXT)
        return report_json(invocation, device_json(invocation->arena, &device));
    Text text = {.arena = invocation->arena};
    device_print(&text, &device);
    return report_text(invocation, &text);
}

const Command command_device = {
    .traits = REPORTS,
    .name = "device",
    .usage = "[DEVICE] [--measure]",
    .summary = "measure and describe this machine or its GPU, or describe a known one",
    .details =
        "Measures this machine's peak arithmetic and its bandwidth at each level, for one thread\n"
        "and for all, and keeps the result in the cache. DEVICE is cuda or cuda:N to measure a\n"
        "GPU, a known machine such as a100, or a JSON file. The JSON that this command writes is\n"
        "such a file.\n",
    .run = execute,
    .operand = "device",
    .operand_is_optional = true,
    .groups = {&choice_options},
    .check = check,
};
