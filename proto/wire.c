#include "proto/wire.h"

#include <inttypes.h>
#include <string.h>

void wire_header_store(uint8_t *bytes, struct wire_header header)
{
    _Static_assert(sizeof header == WIRE_HEADER_BYTES, "a header is stored as it lies");
    memcpy(bytes, &header, sizeof header);
}

struct wire_header wire_header_take(struct span *in)
{
    struct wire_header header = {0};
    struct span bytes = take_span(in, sizeof header);
    if (!bytes.failed)
        memcpy(&header, bytes.data, sizeof header);
    return header;
}

void wire_welcome_put(struct buffer *out, const struct wire_welcome *welcome)
{
    put_u64(out, welcome->store);
    put_u32(out, welcome->request_bytes);
    put_u32(out, welcome->insert_bytes);
}

struct wire_welcome wire_welcome_take(struct span *in)
{
    struct wire_welcome welcome;
    welcome.store = take_u64(in);
    welcome.request_bytes = take_u32(in);
    welcome.insert_bytes = take_u32(in);
    return welcome;
}

/* Limits are tagged, with those that are unset left out, so that more can join them. */
enum limit_tag { LIMIT_END = 0, LIMIT_CAPACITY = 1 };

void table_limits_put(struct buffer *out, const struct table_limits *limits)
{
    if (limits->capacity != REPLAYD_UNSET) {
        put_u8(out, LIMIT_CAPACITY);
        put_u64(out, (uint64_t)limits->capacity);
    }
    put_u8(out, LIMIT_END);
}

struct table_limits table_limits_take(struct span *in)
{
    struct table_limits limits = {REPLAYD_UNSET};
    for (uint8_t tag; (tag = take_u8(in)) != LIMIT_END;) {
        in->failed |= tag != LIMIT_CAPACITY;
        limits.capacity = (int64_t)take_u64(in);
    }
    in->failed |= table_limits_check(&limits, NULL) != REPLAYD_OK;
    return limits;
}

replayd_status table_limits_check(const struct table_limits *limits, replayd_error *error)
{
    if (limits->capacity < 1 && limits->capacity != REPLAYD_UNSET)
        return FAIL(error, REPLAYD_INVALID, "capacity must be at least 1 step, not %" PRId64,
                    limits->capacity);
    return REPLAYD_OK;
}

static bool take_bool(struct span *in)
{
    uint8_t value = take_u8(in);
    in->failed |= value > 1;
    return value;
}

void wire_open_put(struct buffer *out, const struct wire_open *open)
{
    name_put(out, open->name);
    put_u8(out, open->create);
    put_u8(out, open->exist_ok);
    put_u64(out, open->token);
    table_limits_put(out, &open->limits);
}

struct wire_open wire_open_take(struct span *in)
{
    struct wire_open open;
    name_take(in, open.name);
    open.create = take_bool(in);
    open.exist_ok = take_bool(in);
    open.token = take_u64(in);
    open.limits = table_limits_take(in);
    in->failed |= name_check("table", open.name, NULL) != REPLAYD_OK;
    return open;
}

/* The figures travel as they lie in the public struct: 8 bytes each, and only ever added to. */
#define STATS_OFFSET offsetof(replayd_stats, items)

void wire_stats_put(struct buffer *out, const replayd_stats *stats)
{
    put_bytes(out, (const char *)stats + STATS_OFFSET, sizeof *stats - STATS_OFFSET);
}

replayd_stats wire_stats_take(struct span *in)
{
    replayd_stats stats = {.size = sizeof stats};
    struct span figures = take_span(in, min_u64(in->size, sizeof stats - STATS_OFFSET));
    if (figures.size > 0) /* those that an older server lacks stay 0 */
        memcpy((char *)&stats + STATS_OFFSET, figures.data, figures.size);
    return stats;
}

struct wire_chunk wire_chunk_take(struct span *in)
{
    struct wire_chunk chunk;
    chunk.role = (enum chunk_role)take_u8(in);
    in->failed |= chunk.role > ROLE_LAST;
    chunk.head = chunk_head_take(in);
    chunk.data = take_span(in, chunk.head.bytes);
    return chunk;
}

void wire_sample_put(struct buffer *out, const struct wire_sample *sample)
{
    put_u32(out, sample->shape.length);
    put_u8(out, sample->shape.cross_episodes);
    put_u64(out, sample->seed);
    put_u64(out, sample->first_draw);
    put_u32(out, sample->draws);
    put_u32(out, sample->resume.offset);
    put_u64(out, sample->resume.stream);
    put_u64(out, sample->resume.position);
    put_bytes(out, sample->fields.bits, sizeof sample->fields.bits);
}

struct wire_sample wire_sample_take(struct span *in)
{
    struct wire_sample sample = {0};
    sample.shape.length = take_u32(in);
    sample.shape.cross_episodes = take_bool(in);
    sample.seed = take_u64(in);
    sample.first_draw = take_u64(in);
    sample.draws = take_u32(in);
    sample.resume.offset = take_u32(in);
    sample.resume.stream = take_u64(in);
    sample.resume.position = take_u64(in);
    struct span fields = take_span(in, sizeof sample.fields.bits);
    if (!fields.failed)
        memcpy(sample.fields.bits, fields.data, fields.size);
    in->failed |= sample.draws == 0 || sample.resume.offset >= sample.shape.length ||
                  sample.resume.position >= POSITION_LIMIT;
    return sample;
}

void wire_slice_put(struct buffer *out, const struct wire_slice *slice)
{
    put_u32(out, slice->draw);
    put_u32(out, slice->offset);
    put_u64(out, slice->slice.stream);
    put_u64(out, slice->slice.first);
    put_u16(out, (uint16_t)slice->slice.chunk_rows);
    put_u16(out, (uint16_t)slice->slice.rows.from);
    put_u16(out, (uint16_t)slice->slice.rows.to);
    put_u32(out, (uint32_t)slice->blocks.size);
    put_bytes(out, slice->flags.data, slice->flags.size);
}

struct wire_slice wire_slice_take(struct span *in)
{
    struct wire_slice slice;
    struct rows *rows = &slice.slice.rows;
    slice.draw = take_u32(in);
    slice.offset = take_u32(in);
    slice.slice.stream = take_u64(in);
    slice.slice.first = take_u64(in);
    slice.slice.chunk_rows = take_u16(in);
    rows->from = take_u16(in);
    rows->to = take_u16(in);
    uint32_t block_bytes = take_u32(in);
    in->failed |= rows->from >= rows->to || rows->to > slice.slice.chunk_rows;
    slice.flags = take_span(in, rows->to - rows->from);
    slice.blocks = take_span(in, block_bytes);
    return slice;
}
