// What `eaves analyze` and `eaves profile` share.
#ifndef EAVES_CLI_ANALYZE_H
#define EAVES_CLI_ANALYZE_H

#include "cli/cli.h"
#include "tools/analyze/report.h"

// --diff and --all.
extern const OptionTable analysis_options;

// Appends the report, in the form that the options ask for. `extra` is as for analysis_write.
MUST_USE bool report_analysis(Invocation *invocation, const Analysis *analysis, Text *text,
                              json_t *extra);

#endif
