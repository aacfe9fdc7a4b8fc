#include "base/copy.h"

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

enum { LINE_BYTES = 64, LEAST_BYTES = 16 * LINE_BYTES };

void *copy_around_cache(void *to, const void *from, size_t size)
{
    if (size < LEAST_BYTES)
        return memcpy(to, from, size);
    char *out = to;
    const char *in = from;
    size_t start = -(uintptr_t)out % LINE_BYTES, end = size - (size - start) % LINE_BYTES;
    /* The lines at its ends go through the cache, and all stores would wait for their misses. */
    __builtin_prefetch(out, 1);
    __builtin_prefetch(out + size - 1, 1);
    for (size_t line = start; line < end; line += LINE_BYTES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LINE_BYTES; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(out + line + i),
                             _mm_loadu_si128((const __m128i *)(in + line + i)));
    }
    memcpy(out, in, start);
    memcpy(out + end, in + end, size - end);
    return to;
}

void copy_around_cache_end(void)
{
    _mm_sfence();
}

#else

void *copy_around_cache(void *to, const void *from, size_t size)
{
    return memcpy(to, from, size);
}

void copy_around_cache_end(void)
{
}

#endif
