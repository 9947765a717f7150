// `eaves device`: measures and describes this machine, or describes another.
#include "tools/machine/device.h"

#include "cli/report.h"
#include "cli/terminal.h"

typedef struct Choice {
    const char *name;
    bool afresh;
} Choice;

static const Option rows[] = {
    {"device", OPTION_STRING, OPTION_FIELD(Choice, name), .syntax = "DEVICE",
     .help = "the same as the operand"},
    {"measure", OPTION_FLAG, OPTION_FIELD(Choice, afresh),
     .help = "measure again, and replace the kept figures"},
    {0},
};
static const OptionTable choice_options = {rows, .target_size = sizeof(Choice)};

static bool check(Invocation *invocation) {
    Choice *choice = arguments_target(invocation, &choice_options);
    if (choice->name && invocation->model)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "only one device may be given");
    choice->name = choice->name ? choice->name : invocation->model;
    return !choice->afresh || device_is_here(choice->name) ||
           diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                     "only this machine and its GPUs can be measured, not '%s'", choice->name);
}

static bool execute(Invocation *invocation) {
    const Choice *choice = arguments_target(invocation, &choice_options);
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
    .tables = {&choice_options, &report_options},
    .check = check,
};
