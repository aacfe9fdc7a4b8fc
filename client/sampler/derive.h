/* What a batch has beyond stored rows: padding, returns, discounts and weights. */
#ifndef CLIENT_SAMPLER_DERIVE_H
#define CLIENT_SAMPLER_DERIVE_H

#include "client/sampler/layout.h"

struct derivation {
    double gamma, beta;
    replayd_padding padding;
    bool reward_comes_later; /* with the next observation */
};

/* Completes a batch whose draws have been decoded. */
void derive(const struct schema *schema, const struct layout *layout, const struct draw *draws,
            struct derivation derivation, uint8_t *batch);

#endif
