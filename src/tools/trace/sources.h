// Where a load found its data. SPE's values for that differ between CPU models; other samples have
// Linux's common encoding.
#ifndef EAVES_TOOLS_TRACE_SOURCES_H
#define EAVES_TOOLS_TRACE_SOURCES_H

#include "tools/trace/record.h"

typedef struct CpuModel {
    const char *name;
    uint8_t implementer;
    uint16_t part;
    const struct SourceCode *codes;
    bool assumed; // its values are taken to be those of its relatives
} CpuModel;

// Both give NULL for a model that is not known.
const CpuModel *cpu_model_of(uint64_t midr);
const CpuModel *cpu_model_named(const char *name);
// NULL past the last.
const CpuModel *cpu_model_at(int index);

// Sets the source of an SPE record. With no model, it is inferred from the events.
void source_from_spe(Record *record, const CpuModel *model);
// Sets the operation, the source and the events from a perf_mem_data_src.
void source_from_sample(Record *record, uint64_t data_source);

const char *source_name(DataSource source);

#endif
