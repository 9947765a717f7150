#include "tools/trace/spe.h"

#include <endian.h>

// What a packet is, where it is not a Field.
enum { PACKET_PAD = FIELD_COUNT, PACKET_END, PACKET_ALIGN, PACKET_UNKNOWN_INDEX, PACKET_BAD };
enum { ADDRESS_COUNT = 5, COUNTER_COUNT = 3 };

typedef struct Packet {
    int kind;
    int header_size, size;
} Packet;

// For the header of an address or a counter. `high` is the rest of its index.
static int indexed_kind(uint8_t header, int high) {
    int index = high * 8 + (header & 7);
    if ((header & 0xf8) == 0xb0)
        return index < ADDRESS_COUNT ? FIELD_PC + index : PACKET_UNKNOWN_INDEX;
    if ((header & 0xf8) == 0x98)
        return index < COUNTER_COUNT ? FIELD_LATENCY + index : PACKET_UNKNOWN_INDEX;
    return PACKET_BAD;
}

static int short_kind(uint8_t header) {
    return header & 0x80             ? indexed_kind(header, 0)
           : header == 0x71          ? FIELD_TIMESTAMP
           : (header & 0xcf) == 0x42 ? FIELD_EVENTS
           : (header & 0xcf) == 0x43 ? FIELD_SOURCE
           : (header & 0xfc) == 0x48 ? FIELD_OPERATION
           : (header & 0xfc) == 0x64 ? FIELD_CONTEXT
                                     : PACKET_BAD;
}

// The size may be more than `left`.
static inline Packet packet_at(const uint8_t *at, size_t left) {
    if (at[0] <= 1)
        return (Packet){at[0] ? PACKET_END : PACKET_PAD, 1, 1};
    bool extended = (at[0] & 0xfc) == 0x20;
    if (extended && (left < 2 || at[1] == 0))
        return (Packet){PACKET_ALIGN, 2, 2};
    int kind = extended ? indexed_kind(at[1], at[0] & 3) : short_kind(at[0]);
    if (kind == PACKET_BAD)
        return (Packet){kind, 1, 1};
    return (Packet){kind, 1 + extended, 1 + extended + (1 << (at[extended] >> 4 & 3))};
}

static inline uint64_t payload_of(const uint8_t *at, Packet packet) {
    size_t size = (size_t)(packet.size - packet.header_size);
    uint64_t value = 0;
    memcpy(&value, at + packet.header_size, size);
    return le64toh(value);
}

static void drop_record(SpeDecoder *decoder, SpeDamage *damage) {
    bool new_loss = has_field(&decoder->fields, FIELD_PC) || !decoder->counted;
    if (decoder->fields.present && new_loss) {
        damage->incomplete_records++;
        decoder->counted = true;
    }
    decoder->fields = (Fields){0};
}

static bool end_record(SpeDecoder *decoder, Fields *fields, SpeDamage *damage) {
    bool whole = has_field(&decoder->fields, FIELD_PC) ||
                 (has_field(&decoder->fields, FIELD_OPERATION) && !decoder->spoilt);
    if (whole)
        *fields = decoder->fields;
    else if (decoder->fields.present & ~(1U << FIELD_TIMESTAMP)) // a lone timestamp is no loss
        drop_record(decoder, damage);
    decoder->fields = (Fields){0};
    decoder->spoilt = decoder->counted = false;
    return whole;
}

// Returns whether the packet completes a record.
static inline bool apply(SpeDecoder *decoder, const uint8_t *at, Packet packet, Fields *fields,
                         SpeDamage *damage) {
    decoder->position += (uint64_t)packet.size;
    switch (packet.kind) {
    case PACKET_PAD: return false;
    case PACKET_END: return end_record(decoder, fields, damage);
    case PACKET_ALIGN:
        decoder->skip = -decoder->position & (BIT((at[0] & 15) + 1) - 1);
        return false;
    case PACKET_UNKNOWN_INDEX: damage->unknown_packets++; return false;
    case PACKET_BAD:
        damage->unknown_packets++;
        drop_record(decoder, damage);
        decoder->spoilt = true;
        return false;
    default: break;
    }
    // The last record has no end, or what came after a bad byte was its remains.
    if (packet.kind == FIELD_PC && (has_field(&decoder->fields, FIELD_PC) || decoder->spoilt))
        drop_record(decoder, damage);
    uint64_t class = packet.kind == FIELD_OPERATION ? (at[0] & 3U) << 8 : 0;
    set_field(&decoder->fields, (Field)packet.kind, class | payload_of(at, packet));
    return packet.kind == FIELD_TIMESTAMP && end_record(decoder, fields, damage);
}

// Feeds the held packet a byte at a time, until it is whole.
static bool finish_held(SpeDecoder *decoder, Cursor *bytes, Fields *fields, SpeDamage *damage) {
    while (decoder->held_count && bytes->left) {
        decoder->held[decoder->held_count] = *bytes->at;
        size_t count = (size_t)decoder->held_count + 1;
        Packet packet = packet_at(decoder->held, count);
        if (packet.kind != PACKET_BAD) // if it is, the new byte starts the next packet
            take_bytes(bytes, 1);
        decoder->held_count = (size_t)packet.size > count ? (int)count : 0;
        if (!decoder->held_count)
            return apply(decoder, decoder->held, packet, fields, damage);
    }
    return false;
}

static inline uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return le64toh(word);
}

// Takes a packet with a header of one byte, and returns its end.
static inline const uint8_t *take(const uint8_t *at, Fields *fields, Field field, int size) {
    set_field(fields, field, word_at(at + 1) & UINT64_MAX >> (64 - 8 * size));
    return at + 1 + size;
}

// The short way through a whole record of the usual packets. Returns its size, or 0 to leave it to
// the general code. Each header has its own case so that the CPU can guess where the next one is,
// and need not wait to read this one.
static size_t decode_plain(const uint8_t *start, size_t size, Fields *restrict fields) {
    static const Fields none;
    *fields = none;
    for (const uint8_t *at = start; size - (size_t)(at - start) >= SPE_LONGEST_PACKET;) {
        switch (*at) {
        case 0x00: at += word_at(at) ? __builtin_ctzll(word_at(at)) / 8 : 8; break;
        case 0x01: return has_field(fields, FIELD_PC) ? (size_t)(at + 1 - start) : 0;
        case 0x71:
            at = take(at, fields, FIELD_TIMESTAMP, 8);
            return has_field(fields, FIELD_PC) ? (size_t)(at - start) : 0;
        case 0xb0:
            if (has_field(fields, FIELD_PC))
                return 0;
            at = take(at, fields, FIELD_PC, 8);
            break;
        case 0x48:
        case 0x49:
        case 0x4a:
            set_field(fields, FIELD_OPERATION, (at[0] & 3U) << 8 | at[1]);
            at += 2;
            break;
        case 0x43: at = take(at, fields, FIELD_SOURCE, 1); break;
        case 0x53: at = take(at, fields, FIELD_SOURCE, 2); break;
        case 0x52: at = take(at, fields, FIELD_EVENTS, 2); break;
        case 0x62: at = take(at, fields, FIELD_EVENTS, 4); break;
        case 0x64:
        case 0x65: at = take(at, fields, FIELD_CONTEXT, 4); break;
        case 0x98: at = take(at, fields, FIELD_LATENCY, 2); break;
        case 0x99: at = take(at, fields, FIELD_ISSUE, 2); break;
        case 0x9a: at = take(at, fields, FIELD_TRANSLATION, 2); break;
        case 0xb1: at = take(at, fields, FIELD_TARGET, 8); break;
        case 0xb2: at = take(at, fields, FIELD_ADDRESS, 8); break;
        case 0xb3: at = take(at, fields, FIELD_PHYSICAL, 8); break;
        case 0xb4: at = take(at, fields, FIELD_PREVIOUS_TARGET, 8); break;
        default: return 0;
        }
    }
    return 0;
}

bool spe_decode(SpeDecoder *decoder, Cursor *bytes, Fields *fields, SpeDamage *damage) {
    bool fresh = !decoder->fields.present && !decoder->held_count && !decoder->skip &&
                 !decoder->spoilt && !decoder->counted;
    size_t plain = fresh ? decode_plain(bytes->at, bytes->left, fields) : 0;
    decoder->position += take_bytes(bytes, plain).left;
    if (plain)
        return true;
    bool complete = finish_held(decoder, bytes, fields, damage);
    const uint8_t *at = bytes->at;
    size_t left = bytes->left;
    while (left && !complete) {
        size_t size = 0;
        if (decoder->skip || *at == 0) {
            size = decoder->skip < left ? decoder->skip : left;
            decoder->skip -= size;
            while (size + 8 <= left && word_at(at + size) == 0)
                size += 8;
            while (size < left && at[size] == 0)
                size++;
            decoder->position += size;
        } else {
            Packet packet = packet_at(at, left);
            size = (size_t)packet.size;
            if (size <= left) {
                complete = apply(decoder, at, packet, fields, damage);
            } else {
                memcpy(decoder->held, at, left);
                decoder->held_count = (int)(size = left);
            }
        }
        at += size;
        left -= size;
    }
    take_bytes(bytes, bytes->left - left);
    return complete;
}

void spe_break(SpeDecoder *decoder, SpeDamage *damage) {
    if (decoder->held_count && !decoder->fields.present)
        damage->incomplete_records++;
    drop_record(decoder, damage);
    *decoder = (SpeDecoder){0};
}

static void describe_sve(SpeOperation *op, unsigned payload) {
    op->subclass = "SVE";
    op->sve_bits = 32 << (payload >> 4 & 7);
    op->sve_predicated = payload & 4;
}

static void describe_access(SpeOperation *op, unsigned payload) {
    static const char *const plain[256] = {
        [0x00] = "GP-REG",    [0x04] = "SIMD-FP", [0x10] = "UNSPEC-REG",
        [0x14] = "MTE-TAG",   [0x20] = "MEMCPY",  [0x24] = "MEMSET",
        [0x30] = "NV-SYSREG", [0x40] = "GCS",     [0x44] = "GCS"};
    op->operation = payload & 1 ? OPERATION_STORE : OPERATION_LOAD;
    if ((payload & 0xe2) == 0x02) {
        op->atomic = payload & 4;
        op->exclusive = payload & 8;
        op->ordered = payload & 16;
    } else if ((payload & 0x0a) == 0x08) {
        describe_sve(op, payload);
        op->sve_scattered = payload & 0x80;
        op->vector_bytes = op->sve_bits / 8;
    } else if (plain[payload & 0xfe]) {
        op->subclass = plain[payload & 0xfe];
        op->vector_bytes = (payload & 0xfe) == 0x04 ? 16 : 0;
    }
}

SpeOperation spe_operation(const Fields *fields) {
    enum { CLASS_OTHER, CLASS_ACCESS, CLASS_BRANCH };
    SpeOperation op = {.subclass = ""};
    unsigned payload = fields->at[FIELD_OPERATION] & 0xff;
    switch (has_field(fields, FIELD_OPERATION) ? (int)(fields->at[FIELD_OPERATION] >> 8) : -1) {
    case CLASS_ACCESS: describe_access(&op, payload); break;
    case CLASS_BRANCH:
        op.operation = OPERATION_BRANCH;
        op.conditional = payload & 1;
        op.indirect = payload & 2;
        break;
    case CLASS_OTHER:
        op.operation = OPERATION_OTHER;
        op.subclass = "OTHER";
        op.conditional = payload < 8 && payload & 1;
        if ((payload & 0x89) == 0x08) {
            describe_sve(&op, payload);
            op.sve_floating = payload & 2;
        }
        break;
    default: break;
    }
    return op;
}

void spe_interpret(Record *record) {
    const uint64_t kernel_top = ~(BIT(56) - 1);
    uint64_t *at = record->fields.at;
    record->level = spe_level(at[FIELD_PC]);
    bool in_kernel = at[FIELD_PC] & BIT(63) && (record->level == 1 || record->level == 2);
    record->pc = spe_address(at[FIELD_PC]) | (in_kernel ? kernel_top : 0);
    record->address = spe_address(at[FIELD_ADDRESS]);
    record->address |= record->address >> 52 == 15 ? kernel_top : 0;
    SpeOperation op = spe_operation(&record->fields);
    record->operation = op.operation;
    record->vector_bytes = op.vector_bytes;
    if (op.operation == OPERATION_OTHER) // erratum 1912195 of the Neoverse N1 sets them astray
        at[FIELD_EVENTS] &= ~(uint64_t)MEMORY_EVENTS;
}
