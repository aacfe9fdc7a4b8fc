#include "tests/support/steps.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "base/random.h"

void step_make(struct step *step, int64_t number)
{
    step->number = number;
    memset(step->frame, (int)(number & 0xFF), FRAME_BYTES);
    for (size_t i = 0; i < FRAME_BYTES / 2; i += sizeof(uint64_t))
        memcpy(step->frame + i, &(uint64_t){random_at((uint64_t)number, i)}, sizeof(uint64_t));
    step->arrays[0] = (replayd_array){"number", REPLAYD_INT64, .data = &step->number};
    step->arrays[1] = (replayd_array){"frame", REPLAYD_UINT8, 2, {30, 100}, step->frame};
}

void rig_start_with(struct rig *rig, int64_t capacity, const char *const *flags)
{
    if (!test_server_try_start(&rig->server, flags))
        fail_msg("%s", test_server_log(&rig->server));
    rig->client = test_server_connect(&rig->server);
    replayd_table_options options = REPLAYD_TABLE_OPTIONS_INIT;
    options.capacity = capacity;
    assert_ok(replayd_table_open(rig->client, "train", &options, &rig->table, &test_error));
}

void rig_stop(struct rig *rig)
{
    replayd_table_close(rig->table);
    replayd_client_close(rig->client);
    test_server_stop(&rig->server);
}

replayd_stats rig_stats(const struct rig *rig)
{
    replayd_stats stats = {.size = sizeof stats};
    assert_ok(replayd_table_stats(rig->table, &stats, &test_error));
    return stats;
}

replayd_writer *rig_writer(const struct rig *rig)
{
    replayd_writer_options options = REPLAYD_WRITER_OPTIONS_INIT;
    options.flush_seconds = INFINITY;
    replayd_writer *writer;
    assert_ok(replayd_writer_open(rig->table, &options, &writer, &test_error));
    return writer;
}

void write_steps(replayd_writer *writer, int64_t first, int64_t last)
{
    for (int64_t number = first; number <= last; number++) {
        struct step step;
        step_make(&step, number);
        assert_ok(replayd_writer_append(writer, step.arrays, 2, NULL, &test_error));
    }
}

void write_episode(replayd_writer *writer, int64_t first, int64_t last, replayd_ending ending)
{
    write_steps(writer, first, last);
    assert_ok(replayd_writer_end_episode(writer, ending, NULL, 0, NULL, &test_error));
}

replayd_sampler_options window_options(int64_t batch_size, int64_t length)
{
    replayd_sampler_options options = REPLAYD_SAMPLER_OPTIONS_INIT;
    options.batch_size = batch_size;
    options.length = length;
    options.seeded = true;
    options.prefetch = 0;
    return options;
}

replayd_sampler *rig_sampler(const struct rig *rig, replayd_sampler_options options)
{
    replayd_sampler *sampler;
    assert_ok(replayd_sampler_open(rig->table, &options, &sampler, &test_error));
    return sampler;
}

size_t batch_steps(const replayd_batch *batch)
{
    const int64_t *shape = replayd_batch_info(batch, REPLAYD_IDS)->shape;
    return (size_t)(shape[0] * shape[1]);
}

const int64_t *batch_numbers(const replayd_batch *batch)
{
    return replayd_batch_field(batch, "number")->data;
}

const bool *batch_flags(const replayd_batch *batch, replayd_info info)
{
    return replayd_batch_info(batch, info)->data;
}

replayd_batch *next_checked(replayd_sampler *sampler)
{
    replayd_batch *batch;
    assert_ok(replayd_sampler_next(sampler, NULL, &batch, &test_error));
    const int64_t *numbers = batch_numbers(batch);
    const replayd_array *frames = replayd_batch_field(batch, "frame");
    for (size_t i = 0; i < batch_steps(batch); i++) {
        if (i % (size_t)frames->shape[1] > 0)
            assert_int_equal(numbers[i], numbers[i - 1] + 1);
        struct step step;
        step_make(&step, numbers[i]);
        assert_true(
            !memcmp((const uint8_t *)frames->data + i * FRAME_BYTES, step.frame, FRAME_BYTES));
    }
    return batch;
}

replayd_batch *rig_batch(const struct rig *rig, replayd_sampler_options options)
{
    replayd_sampler *sampler = rig_sampler(rig, options);
    replayd_batch *batch = next_checked(sampler);
    replayd_sampler_close(sampler);
    return batch;
}

void assert_holds(const struct rig *rig, int64_t first, int64_t last)
{
    assert_int_equal(rig_stats(rig).items, last - first + 1);
    replayd_sampler_options options = window_options(1, last - first + 1);
    options.cross_episodes = true;
    replayd_batch *batch = rig_batch(rig, options);
    assert_int_equal(batch_numbers(batch)[0], first);
    replayd_batch_release(batch, NULL);
}

void test_pause(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}
