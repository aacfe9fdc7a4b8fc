/* Replies, through the real library. The first byte picks a scene, or connecting, and each request
 * is answered with the next record of its kind. */
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/puppet.h"
#include "tests/fuzz/scenes.h"

enum { CONNECTING = SCENES };

#define TIMEOUT_SECONDS 0.05

static struct span unread[UINT8_MAX + 1]; /* by kind */

static struct record next_of_its_kind(struct record request)
{
    for (struct span *in = &unread[request.kind]; in->size > 0;) {
        struct record reply = record_take(in);
        if (reply.kind == request.kind)
            return reply;
    }
    return (struct record){request.kind, REPLAYD_INVALID};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static replayd_client *client; /* connecting costs more than a scene */
    while (!client)
        client = puppet_connect(TIMEOUT_SECONDS);
    struct span in = span_of(data, size);
    uint8_t choice = take_u8(&in);
    for (size_t kind = 0; kind < COUNT_OF(unread); kind++)
        unread[kind] = in;
    puppet_follow(next_of_its_kind);
    if (choice == CONNECTING)
        replayd_client_close(puppet_connect(TIMEOUT_SECONDS));
    else
        scene_play(choice % SCENES, client, TIMEOUT_SECONDS);
    puppet_follow(NULL);
    return 0;
}

void fuzz_make_seeds(void (*take)(struct span seed))
{
    for (unsigned choice = 0; choice <= CONNECTING; choice++) {
        struct buffer requests = {0}, seed = {0};
        put_u8(&seed, (uint8_t)choice);
        if (choice == CONNECTING)
            record_append(&seed, puppet_welcome());
        else
            scene_record(choice, &requests, &seed);
        take(buffer_span(&seed));
        buffer_free(&requests);
        buffer_free(&seed);
    }
}
