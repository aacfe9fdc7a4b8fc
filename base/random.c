#include "base/random.h"

#include <errno.h>
#include <sys/random.h>

#include "base/error.h"

uint64_t random_entropy(void)
{
    uint64_t value = 0;
    while (value == 0)
        INVARIANT(getrandom(&value, sizeof value, 0) >= 0 || errno == EINTR);
    return value;
}
