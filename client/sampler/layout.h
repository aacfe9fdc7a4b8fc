/* Where each array of a batch lies in its slot. Ids come last, as they alone stay on the host. */
#ifndef CLIENT_SAMPLER_LAYOUT_H
#define CLIENT_SAMPLER_LAYOUT_H

#include "proto/wire.h"

#define BATCH_MAX_BYTES (8 * GB)

enum { BATCH_ALIGNMENT = 256, INFO_COUNT = REPLAYD_HAS_ACTION + 1 };

struct layout_entry {
    replayd_array array; /* with no data */
    size_t offset;
    size_t field; /* its index in the schema */
    char name[NAME_MAX_BYTES + 1];
};

/* It copies all that it needs, since batches can outlive their table. */
struct layout {
    size_t host_bytes, device_bytes;
    struct field_set fields;
    size_t field_count;
    struct layout_entry entries[]; /* the fields, then one for each replayd_info */
};

/* The caller frees it. */
replayd_status layout_create(const struct schema *schema, const replayd_sampler_options *options,
                             struct layout **layout, replayd_error *error);

static inline const struct layout_entry *layout_info(const struct layout *layout, replayd_info info)
{
    return &layout->entries[layout->field_count + info];
}

#endif
