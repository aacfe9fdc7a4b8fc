#include "client/sampler/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static const replayd_array infos[INFO_COUNT] = {
    [REPLAYD_IDS] = {"ids", REPLAYD_UINT8, 1, {REPLAYD_ID_BYTES}},
    [REPLAYD_IS_FIRST] = {"is_first", REPLAYD_BOOL},
    [REPLAYD_IS_LAST] = {"is_last", REPLAYD_BOOL},
    [REPLAYD_IS_TERMINAL] = {"is_terminal", REPLAYD_BOOL},
    [REPLAYD_HAS_ACTION] = {"has_action", REPLAYD_BOOL},
};

static replayd_status select_fields(const struct schema *schema,
                                    const replayd_sampler_options *options,
                                    struct field_set *fields, replayd_error *error)
{
    if (options->fields && options->field_count == 0)
        return FAIL(error, REPLAYD_INVALID, "the list of fields to fetch is empty");
    for (size_t i = 0; i < (options->fields ? options->field_count : schema->count); i++) {
        size_t index = i;
        if (options->fields && schema_find(schema, options->fields[i], &index, error) != REPLAYD_OK)
            return REPLAYD_INVALID;
        field_set_add(fields, index);
    }
    return REPLAYD_OK;
}

static void place(struct layout *layout, struct layout_entry *entry, const replayd_array *step,
                  const replayd_sampler_options *options)
{
    snprintf(entry->name, sizeof entry->name, "%s", step->name);
    entry->array = (replayd_array){
        entry->name, step->dtype, 2 + step->rank, {options->batch_size, options->length}};
    size_t bytes = dtype_size(step->dtype) * (size_t)(options->batch_size * options->length);
    for (int axis = 0; axis < step->rank; axis++)
        bytes *= (size_t)(entry->array.shape[2 + axis] = step->shape[axis]);
    entry->offset = layout->host_bytes;
    layout->host_bytes += round_up(bytes, BATCH_ALIGNMENT);
}

replayd_status layout_create(const struct schema *schema, const replayd_sampler_options *options,
                             struct layout **out, replayd_error *error)
{
    struct field_set fields = {{0}};
    replayd_status status = select_fields(schema, options, &fields, error);
    if (status != REPLAYD_OK)
        return status;
    size_t count = 0, step_bytes = REPLAYD_ID_BYTES + INFO_COUNT - 1;
    for (size_t i = 0; i < schema->count; i++) {
        count += field_set_has(&fields, i);
        step_bytes += field_set_has(&fields, i) ? schema->fields[i].bytes : 0;
    }
    double bytes = (double)step_bytes * (double)options->batch_size * (double)options->length;
    if (bytes > BATCH_MAX_BYTES)
        return FAIL(error, REPLAYD_INVALID,
                    "a batch of %" PRId64 "x%" PRId64 " needs %s, over the limit of %s; lower "
                    "batch_size or length",
                    options->batch_size, options->length, text_bytes(bytes).text,
                    text_bytes(BATCH_MAX_BYTES).text);

    struct layout *layout = *out =
        calloc(1, sizeof *layout + (count + INFO_COUNT) * sizeof *layout->entries);
    if (!layout)
        return FAIL_NO_MEMORY(error);
    layout->fields = fields;
    for (size_t i = 0; i < schema->count; i++) {
        if (field_set_has(&fields, i)) {
            layout->entries[layout->field_count].field = i;
            place(layout, &layout->entries[layout->field_count++], &schema->arrays[i], options);
        }
    }
    for (size_t info = REPLAYD_IDS + 1; info < INFO_COUNT; info++)
        place(layout, &layout->entries[count + info], &infos[info], options);
    layout->device_bytes = layout->host_bytes;
    place(layout, &layout->entries[count + REPLAYD_IDS], &infos[REPLAYD_IDS], options);
    return REPLAYD_OK;
}
