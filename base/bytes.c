#include "base/bytes.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

uint8_t *buffer_reserve(struct buffer *buffer, size_t size)
{
    if (buffer->failed)
        return NULL;
    if (!buffer->data || size > buffer->capacity - buffer->size) {
        size_t capacity = max_u64(buffer->size + size, buffer->capacity * 3 / 2 + 64);
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

uint8_t *buffer_extend(struct buffer *buffer, size_t size)
{
    uint8_t *room = buffer_reserve(buffer, size);
    if (room)
        buffer->size += size;
    return room;
}

void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void put_bytes(struct buffer *buffer, const void *data, size_t size)
{
    uint8_t *room = buffer_extend(buffer, size);
    if (room && size > 0)
        memcpy(room, data, size);
}

struct span take_span(struct span *span, size_t size)
{
    if (span->failed || size > span->size) {
        *span = (struct span){.failed = true};
        return *span;
    }
    struct span taken = span_of(span->data, size);
    if (size > 0)
        *span = span_of(span->data + size, span->size - size);
    return taken;
}

#define DEFINE_NUMBER(name, type)                                                                  \
    void put_##name(struct buffer *buffer, type value)                                             \
    {                                                                                              \
        put_bytes(buffer, &value, sizeof value);                                                   \
    }                                                                                              \
    type take_##name(struct span *span)                                                            \
    {                                                                                              \
        type value = 0;                                                                            \
        struct span taken = take_span(span, sizeof value);                                         \
        if (!taken.failed)                                                                         \
            memcpy(&value, taken.data, sizeof value);                                              \
        return value;                                                                              \
    }

DEFINE_NUMBER(u8, uint8_t)
DEFINE_NUMBER(u16, uint16_t)
DEFINE_NUMBER(u32, uint32_t)
DEFINE_NUMBER(u64, uint64_t)
DEFINE_NUMBER(f64, double)

void store_big_endian(uint8_t *bytes, size_t size, uint64_t value)
{
    for (size_t i = size; i-- > 0; value >>= 8)
        bytes[i] = (uint8_t)value;
}

uint64_t load_big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}
