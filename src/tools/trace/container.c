#include "tools/trace/container.h"

#include <inttypes.h>

enum { PIPE_HEADER = 16, FILE_HEADER = 104, OLD_FILE_HEADER = 72, ENTRY_HEADER = 8 };
enum { UNPACKED_SIZE = 1 << 18 }; // room for several of the largest entry

static const uint64_t magic = 0x32454c4946524550; // "PERFILE2"

Cursor container_view(Container *container, Section section) {
    Cursor cursor = input_view(container->input, section.offset,
                               section.size < INPUT_WINDOW ? section.size : INPUT_WINDOW);
    cursor.swapped = container->swapped;
    return cursor;
}

Section take_section(Cursor *cursor) {
    uint64_t offset = take_u64(cursor);
    return (Section){offset, take_u64(cursor)};
}

bool container_may_start(Cursor start) {
    uint64_t found = take_u64(&start);
    return start.overran || found == magic || found == __builtin_bswap64(magic);
}

static bool refuse_magic(const Input *input, Cursor start) {
    static const struct {
        const char *start, *verdict;
    } known[] = {
        {"PERFFILE", "is in perf's first format, from before Linux 3.4"},
        {"\x1f\x8b", "is compressed with gzip: pipe it through `zcat` to `eaves trace -`"},
        {"\x28\xb5\x2f\xfd",
         "is compressed as a whole: pipe it through `zstdcat` to `eaves trace -`"},
        {"", "is not a perf.data file. For a bare stream of SPE packets, use --raw"},
    };
    int i = 0;
    while (strlen(known[i].start) > start.left ||
           memcmp(start.at, known[i].start, strlen(known[i].start)) != 0)
        i++;
    return diag_fail(input->diag, EAVES_ERROR_ARGUMENT, "%s %s", input->name,
                     start.left ? known[i].verdict : "is empty");
}

bool container_open(Container *container, Input *input, Arena *arena) {
    *container = (Container){.input = input, .arena = arena};
    Cursor start = input_view(input, 0, FILE_HEADER), header = start;
    uint64_t found = take_u64(&header);
    if (found != magic && found != __builtin_bswap64(magic))
        return refuse_magic(input, start);
    header.swapped = container->swapped = found != magic;
    uint64_t size = take_u64(&header);
    container->piped = size == PIPE_HEADER;
    container->data = (Section){PIPE_HEADER, input->size - PIPE_HEADER};
    if (!container->piped) {
        container->attr_size = take_u64(&header);
        container->attrs = take_section(&header);
        container->data = take_section(&header);
        take_section(&header);
        for (int i = 0; i < COUNT_OF(container->features) && size >= FILE_HEADER; i++)
            container->features[i] = take_u64(&header);
    }
    if (header.overran)
        return diag_fail(input->diag, EAVES_ERROR_ARGUMENT,
                         "%s is cut off within its header, at byte %" PRIu64, input->name,
                         input->size);
    Section *data = &container->data;
    if (!container->piped && (size < OLD_FILE_HEADER || data->offset < size ||
                              data->offset > INT64_MAX || data->size > INT64_MAX))
        return diag_fail(input->diag, EAVES_ERROR_ARGUMENT,
                         "%s has a damaged header: it gives its own size as %" PRIu64
                         ", and %" PRIu64 " bytes of data from byte %" PRIu64,
                         input->name, size, data->size, data->offset);
    container->unfinished = data->size == 0 && data->offset < input->size;
    if (container->unfinished)
        data->size = input->size - data->offset;
    container_rewind(container);
    return true;
}

void container_close(Container *container) {
    ZSTD_freeDCtx(container->zstd);
    container->zstd = NULL;
}

void container_rewind(Container *container) {
    container->position = container->data.offset;
    container->packed.size = container->unpacked_start = container->unpacked_end = 0;
    container->draining = false;
    container->flaw = NULL;
    if (container->zstd)
        ZSTD_DCtx_reset(container->zstd, ZSTD_reset_session_only);
}

static uint64_t data_end(const Container *container) {
    return container->data.offset + container->data.size;
}

// Ends the walk. Returns false.
static bool stop(Container *container, const char *flaw) {
    uint64_t end = data_end(container), size = container->input->size;
    end = end < size ? end : size;
    container->flaw = flaw;
    container->flaw_offset = container->position < end ? container->position : end;
    container->unread_bytes = end - container->flaw_offset;
    container->position = data_end(container);
    container->packed.size = container->unpacked_start = container->unpacked_end = 0;
    container->draining = false;
    return false;
}

// Gives the entry's size, header included.
static size_t take_header(Cursor *cursor, Entry *entry) {
    *entry = (Entry){.type = take_u32(cursor)};
    entry->misc = take_u16(cursor);
    return take_u16(cursor);
}

static bool unpack_more(Container *c) {
    if (!c->unpacked) {
        c->unpacked = arena_alloc_block(c->arena, UNPACKED_SIZE);
        c->zstd = ZSTD_createDCtx();
    }
    if (!c->zstd)
        return diag_fail(c->input->diag, EAVES_ERROR_MEMORY, "out of memory");
    size_t kept = c->unpacked_end - c->unpacked_start;
    memmove(c->unpacked, c->unpacked + c->unpacked_start, kept);
    Cursor bytes = container_view(c, c->packed);
    ZSTD_inBuffer in = {bytes.at, bytes.left, 0};
    ZSTD_outBuffer out = {c->unpacked, UNPACKED_SIZE, kept};
    if (ZSTD_isError(ZSTD_decompressStream(c->zstd, &out, &in)) || bytes.left < c->packed.size)
        return stop(c, "its compressed data is damaged");
    c->packed = (Section){c->packed.offset + in.pos, c->packed.size - in.pos};
    c->unpacked_start = 0;
    c->unpacked_end = out.pos;
    c->draining = out.pos == out.size;
    return true;
}

static bool next_unpacked(Container *c, Entry *entry) {
    do {
        size_t left = c->unpacked_end - c->unpacked_start;
        if (left < ENTRY_HEADER)
            continue;
        Cursor cursor = {c->unpacked + c->unpacked_start, left, c->swapped, false};
        size_t size = take_header(&cursor, entry);
        if (size < ENTRY_HEADER)
            return stop(c, "a compressed record has an impossible size");
        if (size <= left) {
            entry->body = take_bytes(&cursor, size - ENTRY_HEADER);
            c->unpacked_start += size;
            return true;
        }
    } while ((c->packed.size || c->draining) && unpack_more(c));
    return false;
}

static bool next_stored(Container *c, Entry *entry) {
    uint64_t left = data_end(c) - c->position;
    if (left == 0)
        return c->unpacked_end > c->unpacked_start && stop(c, "it is cut off");
    Cursor header = container_view(c, (Section){c->position, ENTRY_HEADER});
    size_t size = take_header(&header, entry);
    if (header.overran)
        return stop(c, "it is cut off");
    // Types are small numbers. What has a large one is often perf's own messages, sent to the pipe.
    if (size < ENTRY_HEADER || entry->type > UINT16_MAX)
        return stop(c, "what follows is not a record");
    entry->body = container_view(c, (Section){c->position + ENTRY_HEADER, size - ENTRY_HEADER});
    if (size > left || entry->body.left < size - ENTRY_HEADER)
        return stop(c, "it is cut off");
    c->position += size;

    Cursor body = entry->body;
    uint64_t trailing = entry->type == ENTRY_AUXTRACE ? take_u64(&body)
                        : entry->type == ENTRY_TRACING_DATA
                            ? (take_u32(&body) + UINT64_C(7)) / 8 * 8
                            : 0;
    uint64_t there = c->input->size - c->position;
    there = there < left - size ? there : left - size;
    entry->trailer = (Section){c->position, trailing < there ? trailing : there};
    c->position += entry->trailer.size;
    if (trailing > there)
        stop(c, "it is cut off");
    return true;
}

bool container_next(Container *c, Entry *entry) {
    while (!next_unpacked(c, entry)) {
        if (diag_failed(c->input->diag) || !next_stored(c, entry))
            return false;
        if (entry->type != ENTRY_COMPRESSED && entry->type != ENTRY_COMPRESSED2)
            return true;
        uint64_t size = entry->type == ENTRY_COMPRESSED ? entry->body.left : take_u64(&entry->body);
        if (size > entry->body.left)
            return stop(c, "its compressed data is damaged");
        c->packed = (Section){c->position - entry->body.left, size};
    }
    return true;
}
