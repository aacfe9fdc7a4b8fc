#include "lease.h"

#include <stdlib.h>

struct lease *lease_new(replayd_batch *batch)
{
    struct lease *lease = malloc(sizeof *lease);
    if (!lease) {
        replayd_batch_release(batch, DEFAULT_STREAM);
        return NULL;
    }
    lease->batch = batch;
    atomic_init(&lease->holders, 1);
    return lease;
}

struct lease *lease_hold(struct lease *lease)
{
    atomic_fetch_add(&lease->holders, 1);
    return lease;
}

void lease_drop(struct lease *lease)
{
    if (atomic_fetch_sub(&lease->holders, 1) > 1)
        return;
    replayd_batch_release(lease->batch, DEFAULT_STREAM);
    free(lease);
}
