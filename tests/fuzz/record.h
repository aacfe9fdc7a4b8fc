/* An input that holds several messages is a row of records: u8 kind, u8 code, u16 size, body. */
#ifndef TESTS_FUZZ_RECORD_H
#define TESTS_FUZZ_RECORD_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/numbers.h"

struct record {
    uint8_t kind, code;
    struct span body;
};

static inline void record_append(struct buffer *out, struct record record)
{
    INVARIANT(record.body.size <= UINT16_MAX);
    put_u8(out, record.kind);
    put_u8(out, record.code);
    put_u16(out, (uint16_t)record.body.size);
    put_bytes(out, record.body.data, record.body.size);
}

/* A body that claims more than is left gets the rest. */
static inline struct record record_take(struct span *in)
{
    struct record record = {take_u8(in)};
    record.code = take_u8(in);
    size_t size = take_u16(in);
    record.body = take_span(in, min_u64(size, in->size));
    return record;
}

#endif
