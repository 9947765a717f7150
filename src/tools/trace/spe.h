// The packets of Arm's Statistical Profiling Extension, and the records that they add up to.
#ifndef EAVES_TOOLS_TRACE_SPE_H
#define EAVES_TOOLS_TRACE_SPE_H

#include "tools/trace/cursor.h"
#include "tools/trace/record.h"

enum { SPE_LONGEST_PACKET = 10 };

typedef struct SpeDamage {
    uint64_t unknown_packets;    // bytes that start no packet, and packets of an unknown index
    uint64_t incomplete_records; // dropped: cut off, or spoilt by such a byte
} SpeDamage;

// One stream of packets, which may arrive in pieces that end anywhere. Starts zeroed.
typedef struct SpeDecoder {
    Fields fields;                    // of the record so far
    bool spoilt;                      // a bad byte came since the last record ended
    bool counted;                     // and cost a record, whose remains may follow
    uint8_t held[SPE_LONGEST_PACKET]; // a packet that the last piece ended within
    int held_count;
    uint64_t position; // in the stream
    uint64_t skip;     // what is left of an alignment packet
} SpeDecoder;

// Takes bytes until a record is complete. False if they ran out first.
bool spe_decode(SpeDecoder *decoder, Cursor *bytes, Fields *fields, SpeDamage *damage);
// The stream ends, or has a gap.
void spe_break(SpeDecoder *decoder, SpeDamage *damage);

// What an operation packet says, in the terms of the exported tables.
typedef struct SpeOperation {
    Operation operation;
    const char *subclass;
    bool atomic, exclusive, ordered, conditional, indirect;
    int sve_bits;
    bool sve_predicated, sve_scattered, sve_floating;
    int vector_bytes;
} SpeOperation;

SpeOperation spe_operation(const Fields *fields);

static inline uint64_t spe_address(uint64_t payload) {
    return payload & (BIT(56) - 1);
}

static inline int spe_level(uint64_t payload) {
    return (int)(payload >> 61 & 3);
}

// Sets the record's addresses, level and operation from its fields.
void spe_interpret(Record *record);

#endif
