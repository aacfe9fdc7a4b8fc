/* A table whose step number k has k in every field, so that any mix-up shows. */
#ifndef TESTS_SUPPORT_STEPS_H
#define TESTS_SUPPORT_STEPS_H

#include "tests/support/server.h"

enum { FRAME_BYTES = 3000 };

struct step {
    int64_t number;
    uint8_t frame[FRAME_BYTES]; /* half noise, half runs */
    replayd_array arrays[2];
};

void step_make(struct step *step, int64_t number);

/* A server, a client and the table "train". */
struct rig {
    struct test_server server;
    replayd_client *client;
    replayd_table *table;
};

/* rig_start(&rig, capacity, "--flag", "value"), or with NULL for no flags */
#define rig_start(rig, capacity, ...)                                                              \
    rig_start_with(rig, capacity, (const char *const[]){__VA_ARGS__, NULL})
void rig_start_with(struct rig *rig, int64_t capacity, const char *const *flags);

/* Closes the handles and stops the server. The rig can be started again, on the same store. */
void rig_stop(struct rig *rig);

replayd_stats rig_stats(const struct rig *rig);

/* With no automatic flush. */
replayd_writer *rig_writer(const struct rig *rig);

/* Appends the steps `first` to `last`. */
void write_steps(replayd_writer *writer, int64_t first, int64_t last);
void write_episode(replayd_writer *writer, int64_t first, int64_t last, replayd_ending ending);

/* Seeded, and with no prefetch, so that each batch shows the table as it is then. */
replayd_sampler_options window_options(int64_t batch_size, int64_t length);
replayd_sampler *rig_sampler(const struct rig *rig, replayd_sampler_options options);

/* The next batch, checked: each window's numbers are consecutive, and each frame is its step's. */
replayd_batch *next_checked(replayd_sampler *sampler);

/* One such batch, from a sampler of its own. */
replayd_batch *rig_batch(const struct rig *rig, replayd_sampler_options options);

size_t batch_steps(const replayd_batch *batch);
const int64_t *batch_numbers(const replayd_batch *batch);
const bool *batch_flags(const replayd_batch *batch, replayd_info info);

/* Checks that the table holds the steps `first` to `last` of one stream, and no others. */
void assert_holds(const struct rig *rig, int64_t first, int64_t last);

/* Polls until `condition` holds; the test's time limit ends a wait that would be endless. */
#define wait_until(condition)                                                                      \
    while (!(condition))                                                                           \
    test_pause()
void test_pause(void);

#endif
