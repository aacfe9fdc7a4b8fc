#include "client/sampler/local_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* No reply is larger, so no slice need be. */
#define SLICE_MAX_BYTES (2 * STEP_MAX_BYTES)

struct local_file local_file_open(const struct address *address)
{
    const char *socket = endpoint_after(address->endpoint, IPC_PREFIX);
    char path[PATH_MAX];
    if (!socket || snprintf(path, sizeof path, "%.*s/" STORE_DATA_NAME,
                            (int)(strrchr(socket, '/') - socket), socket) >= PATH_MAX)
        return (struct local_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOATIME | O_NOCTTY | O_NONBLOCK);
    struct local_file file = {descriptor, data_file_mark(descriptor)};
    if (file.mark) /* reading ahead would fill the cache behind the server's back */
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    else if (descriptor >= 0)
        close(descriptor);
    return file;
}

void local_file_close(struct local_file file)
{
    if (file.mark)
        close(file.descriptor);
}

struct span local_file_fill_gaps(struct local_file file, const struct wire_slice *slice,
                                 struct buffer *scratch)
{
    struct span gaps = slice->gaps, rest = slice->blocks;
    if (gaps.size == 0)
        return rest;
    buffer_clear(scratch);
    while (gaps.size > 0) {
        struct gap gap = gap_take(&gaps);
        struct span before = take_span(&rest, gap.at - (slice->blocks.size - rest.size));
        put_bytes(scratch, before.data, before.size);
        bool is_sound = file.mark && !gaps.failed && !rest.failed &&
                        scratch->size + gap.range.size <= SLICE_MAX_BYTES;
        uint8_t *room = is_sound ? buffer_extend(scratch, gap.range.size) : NULL;
        if (!room || data_file_read(file.descriptor, gap.range, room) != 0)
            return (struct span){.failed = true};
    }
    put_bytes(scratch, rest.data, rest.size);
    return (struct span){scratch->data, scratch->size, scratch->failed};
}
