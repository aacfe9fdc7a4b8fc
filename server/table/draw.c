#include "server/table/draw.h"

#include "base/random.h"
#include "base/text.h"

static replayd_status explain_no_window(const struct table *table, struct window_shape shape,
                                        replayd_error *error)
{
    struct short_text items = text_count(table->totals.items), length = text_count(shape.length);
    if (shape.length > table->limits.capacity)
        return FAIL(error, REPLAYD_INVALID,
                    "a window of %s steps cannot fit table \"%s\", whose capacity is %s",
                    length.text, table->name, text_count((uint64_t)table->limits.capacity).text);
    if (table->totals.items < shape.length)
        return FAIL(error, REPLAYD_TIMEOUT,
                    "table \"%s\" has %s steps and a window needs %s; is an actor running?",
                    table->name, items.text, length.text);
    return FAIL(
        error, REPLAYD_TIMEOUT,
        "table \"%s\" has %s steps, but no %s has the %s that a window needs; lower length%s",
        table->name, items.text, shape.cross_episodes ? "stream" : "episode", length.text,
        shape.cross_episodes ? "" : " or set cross_episodes");
}

/* Whether the rest of a window that an earlier reply began is still there. */
static bool can_resume(const struct stream *stream, const struct wire_sample *request)
{
    return request->resume.offset > 0 && stream && request->resume.position >= stream->first &&
           request->resume.position + request->shape.length - request->resume.offset <= stream->end;
}

/* Adds the slices of `count` rows until they have used up `*bytes`. */
static void add_slices(struct draw *draw, struct drawn_slice next, const struct stream *stream,
                       uint64_t position, uint32_t count, uint64_t *bytes)
{
    for (size_t index = stream_chunk_index(stream, position); count > 0 && *bytes > 0; index++) {
        const struct chunk *chunk = deque_at(&stream->chunks, index);
        uint64_t end =
            index + 1 < stream->chunks.count ? deque_key(&stream->chunks, index + 1) : stream->end;
        uint32_t from = (uint32_t)(position - chunk->first);
        uint32_t rows = (uint32_t)min_u64(count, end - position);
        next.slice = (struct slice){stream->id, chunk->first, chunk->rows, {from, from + rows}};
        next.location = (struct location){chunk->value->serial, chunk->offset, chunk->bytes};
        put_bytes(&draw->slices, &next, sizeof next);
        uint8_t *flags = buffer_extend(&draw->flags, rows);
        if (flags)
            stream_step_flags(stream, position, rows, flags);
        *bytes = excess(*bytes, (uint64_t)chunk->bytes * rows / chunk->rows + sizeof next + rows);
        next.offset += rows;
        position += rows;
        count -= rows;
    }
}

replayd_status table_draw(struct table *table, const struct wire_sample *request, uint64_t bytes,
                          struct draw *draw, replayd_error *error)
{
    const struct view *view = table_view(table, request->shape);
    if (!view)
        return FAIL_NO_MEMORY(error);
    if (view_windows(view) == 0)
        return explain_no_window(table, request->shape, error);
    buffer_clear(&draw->slices);
    buffer_clear(&draw->flags);
    uint32_t length = request->shape.length, number = 0;
    const struct stream *begun = table_find_stream(table, request->resume.stream);
    if (can_resume(begun, request))
        add_slices(draw, (struct drawn_slice){number++, request->resume.offset}, begun,
                   request->resume.position, length - request->resume.offset, &bytes);
    for (; number < request->draws && bytes > 0; number++) {
        uint64_t random = random_at(request->seed, request->first_draw + number);
        struct window window =
            view_window(view, &table->streams, random_below(random, view_windows(view)));
        add_slices(draw, (struct drawn_slice){number}, window.stream, window.start, length, &bytes);
    }
    return draw->slices.failed || draw->flags.failed ? FAIL_NO_MEMORY(error) : REPLAYD_OK;
}
