/* Takes the place of xxHash, and makes every checksum 0. A fuzzer cannot guess a checksum, but a
 * peer can compute one, so the code behind the checks must hold up too. */
#include <stddef.h>
#include <stdint.h>

#define DEFINE_HASH(name)                                                                          \
    __attribute__((visibility("default"))) uint64_t name(const void *, size_t, uint64_t);          \
    uint64_t name(const void *bytes, size_t size, uint64_t seed)                                   \
    {                                                                                              \
        (void)bytes, (void)size, (void)seed;                                                       \
        return 0;                                                                                  \
    }

DEFINE_HASH(XXH3_64bits_withSeed)
DEFINE_HASH(XXH3_64bits_withSeed_dispatch)
