/* Writing and reading little-endian bytes. Failure is sticky on both sides, so that a whole message
 * is handled first and checked once. */
#ifndef BASE_BYTES_H
#define BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "arrays are stored as they lie in memory");

/* Bytes that grow. All zero is an empty buffer. */
struct buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* memory ran out, and what was put since then is missing */
};

/* Makes room for `size` more bytes, and returns where they will go; NULL if it has failed. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);

/* The same, and counts them as written. */
uint8_t *buffer_extend(struct buffer *buffer, size_t size);

void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);

void put_bytes(struct buffer *buffer, const void *data, size_t size);
void put_u8(struct buffer *buffer, uint8_t value);
void put_u16(struct buffer *buffer, uint16_t value);
void put_u32(struct buffer *buffer, uint32_t value);
void put_u64(struct buffer *buffer, uint64_t value);
void put_f64(struct buffer *buffer, double value);

/* Borrowed bytes, which reading consumes from the front. */
struct span {
    const uint8_t *data;
    size_t size;
    bool failed; /* a read went past the end; it and all later ones gave zeros */
};

static inline struct span span_of(const void *data, size_t size)
{
    return (struct span){.data = data, .size = size};
}

static inline struct span buffer_span(const struct buffer *buffer)
{
    return span_of(buffer->data, buffer->size);
}

struct span take_span(struct span *span, size_t size);
uint8_t take_u8(struct span *span);
uint16_t take_u16(struct span *span);
uint32_t take_u32(struct span *span);
uint64_t take_u64(struct span *span);
double take_f64(struct span *span);

/* Big-endian numbers of `size` bytes, which sort as their bytes do. */
void store_big_endian(uint8_t *bytes, size_t size, uint64_t value);
uint64_t load_big_endian(const uint8_t *bytes, size_t size);

#endif
