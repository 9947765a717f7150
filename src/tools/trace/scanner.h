// A recording as a stream of records, in the order of the file, as often as it is wanted.
#ifndef EAVES_TOOLS_TRACE_SCANNER_H
#define EAVES_TOOLS_TRACE_SCANNER_H

#include "tools/trace/options.h"
#include "tools/trace/recording.h"
#include "tools/trace/spe.h"

// What one pass has met so far.
typedef struct ScanProgress {
    uint64_t records, malformed_samples;
    SpeDamage damage;
    uint64_t unknown_midr; // of a CPU whose data sources could not be decoded, or 0
    const CpuModel *model; // the last that decoded some
    bool model_assumed;
} ScanProgress;

// Starts zeroed.
typedef struct Scanner {
    const TraceOptions *options;
    Input input;
    Container container;
    Recording recording;
    const PerfEvent *spe_event; // NULL unless SPE data is there to decode

    ScanProgress progress;
    // Each CPU or thread has its own stream of packets, and they take turns in the file.
    struct SpeStream *streams, *stream;
    int stream_count; // up to the last that has been used
    Section unread;   // of the current turn
    Cursor packets;
} Scanner;

// Whatever the result, the scanner may then be closed.
MUST_USE bool scanner_open(Scanner *scanner, const char *path, const TraceOptions *options,
                           Arena *arena, Diag *diag);
void scanner_close(Scanner *scanner);

void scanner_rewind(Scanner *scanner);
// False at the end, or if reading has failed.
bool scanner_next(Scanner *scanner, Record *record);

// Whether records' times are nanoseconds.
bool scanner_knows_time(const Scanner *scanner);
// The name of a kind of trace that the recording has and Eaves does not decode, or NULL.
const char *scanner_undecoded_kind(const Scanner *scanner);

#endif
