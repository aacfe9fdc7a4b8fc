/* Requests from two sessions, with restarts between them: through the server's parsers, its tables
 * and its store, and then through recovery. */
#include "tests/fuzz/bare_server.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/scenes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bare_server_open();
    for (struct span in = span_of(data, size); in.size > 0;)
        bare_server_serve(record_take(&in));
    bare_server_close();
    return 0;
}

void fuzz_make_seeds(void (*take)(struct span seed))
{
    for (enum scene scene = 0; scene < SCENES; scene++) {
        struct buffer requests = {0};
        scene_record(scene, &requests, NULL);
        record_append(&requests, (struct record){KIND_FAREWELL});
        take(buffer_span(&requests));
        buffer_free(&requests);
    }
}
