/* Reads drawn steps into a batch, decoding each reply while the next is on its way. */
#ifndef CLIENT_SAMPLER_GATHER_H
#define CLIENT_SAMPLER_GATHER_H

#include "client/sampler/decode.h"

struct gatherer {
    replayd_table *table;
    const struct layout *layout;
    struct draw *draws; /* one for each of the layout's; the caller fills them */
    struct decoder *decoder;
    struct buffer parts; /* of struct part */
    size_t next;         /* the draw that is being read */
    uint32_t offset;     /* and how many of its rows have been */
    bool verifies;       /* it has met damage, which the server is to find and set aside */
};

/* `table`, which has its schema, and `layout` must outlive it. Free it whatever the result. */
replayd_status gatherer_init(struct gatherer *gatherer, replayd_table *table,
                             const struct layout *layout, replayd_error *error);
void gatherer_free(struct gatherer *gatherer);

/* Reads the draws from number `first` on. After REPLAYD_NOT_FOUND, `next` is the one that is not
 * all there, and those before it have been read. */
replayd_status gather(struct gatherer *gatherer, size_t first, uint8_t *batch, struct wait *wait,
                      replayd_error *error);

#endif
