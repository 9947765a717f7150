#include "tools/trace/tables.h"

enum { TABLE_ACCESS, TABLE_BRANCH, TABLE_OTHER };
enum { BATCH_BYTES = 8 << 20, LONGEST_ROW = 512 }; // a row's symbol is apart

static const struct {
    const char *name, *columns;
} layouts[EAVES_TRACE_TABLES] = {
    {"ldst", "cpu op pc el atomic excl ar subclass sve_evl sve_pred sve_sg event issue_lat "
             "total_lat vaddr xlat_lat paddr data_source context ts"},
    {"br", "cpu op pc el condition indirect event issue_lat total_lat br_tgt br_tgt_lvl pbt "
           "pbt_lvl context ts"},
    {"other", "cpu op pc el subclass sve_evl sve_pred sve_fp condition event issue_lat total_lat "
              "context ts"},
};

// Each of these writes one cell and a comma at `at`, and returns the end. printf would take most of
// an export's time.

static char *put_word(char *at, const char *word) {
    at = stpcpy(at, word);
    *at = ',';
    return at + 1;
}

static char *put_flag(char *at, bool flag) {
    return put_word(at, flag ? "true" : "false");
}

static inline char *put_digits(char *at, uint64_t number, unsigned base) {
    char digits[24], *first = digits + sizeof digits;
    *--first = ',';
    do
        *--first = "0123456789abcdef"[number % base];
    while (number /= base);
    return mempcpy(at, first, (size_t)(digits + sizeof digits - first));
}

static char *put_number(char *at, int64_t number) {
    if (number < 0)
        *at++ = '-';
    return put_digits(at, number < 0 ? 0 - (uint64_t)number : (uint64_t)number, 10);
}

static char *put_field(char *at, const Record *record, Field field) {
    return put_digits(at, record->fields.at[field], 10);
}

// spe-parser marks an address of EL2 by putting "ff" before its digits, however many they are.
static char *put_address(char *at, const Record *record, Field field, int level) {
    if (!has_field(&record->fields, field))
        return put_word(at, "");
    uint64_t value = record->fields.at[field];
    bool whole = !record->from_spe || field == FIELD_ADDRESS;
    return put_digits(stpcpy(at, level == 2 ? "0xff" : "0x"), whole ? value : spe_address(value),
                      16);
}

static char *put_target(char *at, const Record *record, Field field) {
    int level = spe_level(record->fields.at[field]);
    return put_number(put_address(at, record, field, level), level);
}

static char *put_events(char *at, uint64_t events, bool alphabetical) {
    static const char *const names[] = {"EXCEPTION-GEN",
                                        "RETIRED",
                                        "L1D-ACCESS",
                                        "L1D-REFILL",
                                        "TLB-ACCESS",
                                        "TLB-REFILL",
                                        "NOT-TAKEN",
                                        "MISPRED",
                                        "LLC-ACCESS",
                                        "LLC-REFILL",
                                        "REMOTE-ACCESS",
                                        "ALIGNMENT",
                                        [17] = "SVE-PARTIAL-PRED",
                                        "SVE-EMPTY-PRED"};
    static const uint8_t by_bit[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 17, 18};
    static const uint8_t by_name[] = {11, 0, 2, 3, 8, 9, 7, 6, 10, 1, 18, 17, 4, 5};
    char *start = at;
    for (int i = 0; i < COUNT_OF(by_bit); i++) {
        int bit = (alphabetical ? by_name : by_bit)[i];
        if (events >> bit & 1) {
            at = stpcpy(at, names[bit]);
            *at++ = ':';
        }
    }
    return put_word(at - (at > start), "");
}

static char *put_operation(char *at, const SpeOperation *op, int table) {
    switch (table) {
    case TABLE_ACCESS:
        at = put_flag(put_flag(put_flag(at, op->atomic), op->exclusive), op->ordered);
        at = put_number(put_word(at, op->subclass), op->sve_bits);
        return put_flag(put_flag(at, op->sve_predicated), op->sve_scattered);
    case TABLE_BRANCH: return put_flag(put_flag(at, op->conditional), op->indirect);
    default:
        at = put_number(put_word(at, op->subclass), op->sve_bits);
        at = put_flag(put_flag(at, op->sve_predicated), op->sve_floating);
        return put_flag(at, op->conditional);
    }
}

static char *put_row(char *at, const Record *record, int table) {
    static const char *const operations[OPERATION_COUNT] = {"OTHER", "LD", "ST", "B", "OTHER"};
    SpeOperation op = spe_operation(&record->fields);
    at = put_word(put_number(at, record->cpu), operations[record->operation]);
    at = put_number(put_address(at, record, FIELD_PC, record->level), record->level);
    at = put_operation(at, &op, table);
    at = put_events(at, record->fields.at[FIELD_EVENTS], table == TABLE_OTHER);
    at = put_field(put_field(at, record, FIELD_ISSUE), record, FIELD_LATENCY);
    if (table == TABLE_ACCESS) {
        at = put_address(at, record, FIELD_ADDRESS, record->level);
        at = put_address(put_field(at, record, FIELD_TRANSLATION), record, FIELD_PHYSICAL, 0);
        at = record->source_name                        ? put_word(at, record->source_name)
             : has_field(&record->fields, FIELD_SOURCE) ? put_field(at, record, FIELD_SOURCE)
                                                        : put_word(at, "");
    } else if (table == TABLE_BRANCH) {
        at = put_target(put_target(at, record, FIELD_TARGET), record, FIELD_PREVIOUS_TARGET);
    }
    return put_field(put_address(at, record, FIELD_CONTEXT, 0), record, FIELD_TIMESTAMP);
}

static void append_quoted(Text *text, const char *string) {
    for (const char *quote; (quote = strchr(string, '"')); string = quote + 1) {
        text_append_bytes(text, string, (size_t)(quote - string));
        text_append(text, "\"\"");
    }
    text_append(text, string);
}

// It starts with a bracket, so a spreadsheet never takes it for a formula.
static void append_symbol(Text *text, Sites *sites, const Site *site) {
    if (!site->function)
        return;
    const char *file = is_kernel_image(site->object) ? "kernel.kallsyms" : site->object->path;
    const char *name = symbol_name(&sites->symbols, site->function);
    bool quoted = strpbrk(file, ",\"\r\n") || strpbrk(name, ",\"\r\n");
    text_append(text, quoted ? "\"[" : "[");
    append_quoted(text, file);
    text_append(text, "] ");
    append_quoted(text, name);
    text_append(text, quoted ? "\"" : "");
}

static void start_table(Tables *tables, int table) {
    Text *text = &tables->texts[table];
    text->arena = tables->sites->arena;
    text->length = 0;
    text_append(text, "\"");
    for (const char *c = layouts[table].columns; *c; c++)
        text_append_bytes(text, *c == ' ' ? "\",\"" : c, *c == ' ' ? 3 : 1);
    text_append(text, tables->scanner->options->with_symbols ? "\",\"symbol\"\n" : "\"\n");
    tables->heading_sizes[table] = text->length;
    tables->batch.tables[table] = (eaves_trace_table){.name = layouts[table].name};
}

// Returns the bytes that it adds.
static size_t add_row(Tables *tables, const Record *record) {
    bool with_symbols = tables->scanner->options->with_symbols;
    Whereabouts where;
    if ((record->from_spe && record->operation == OPERATION_UNKNOWN) ||
        !sites_select(tables->sites, record, with_symbols ? &where : NULL))
        return 0;
    int table = is_access(record)                       ? TABLE_ACCESS
                : record->operation == OPERATION_BRANCH ? TABLE_BRANCH
                                                        : TABLE_OTHER;
    Text *text = &tables->texts[table];
    size_t before = text->length;
    char row[LONGEST_ROW], *end = put_row(row, record, table);
    end[-1] = with_symbols ? ',' : '\n';
    text_append_bytes(text, row, (size_t)(end - row));
    if (with_symbols) {
        append_symbol(text, tables->sites, where.site);
        text_append(text, "\n");
    }
    tables->batch.tables[table].rows++;
    return text->length - before;
}

void tables_read(Tables *tables) {
    tables->batch = (eaves_trace_batch){.warnings = ""};
    for (int i = 0; i < EAVES_TRACE_TABLES; i++)
        start_table(tables, i);
    Record record;
    size_t size = 0;
    while (size < BATCH_BYTES && scanner_next(tables->scanner, &record))
        size += add_row(tables, &record);
    tables->batch.last = size < BATCH_BYTES;
    for (int i = 0; i < EAVES_TRACE_TABLES; i++) {
        tables->batch.tables[i].csv = text_string(&tables->texts[i]);
        tables->batch.tables[i].size = tables->texts[i].length;
    }
}
