#include <stdlib.h>

#include "tests/bench/program.h"
#include "tests/support/server.h"

static struct test_server server;
static struct program actor, learner;

static int start_server(void **state __attribute__((unused)))
{
    test_server_start(&server, "--ram-gb", "0.25");
    return unsetenv("REPLAYD_ENDPOINT") || setenv("REPLAYD_DIR", server.dir, true);
}

static int stop_server(void **state __attribute__((unused)))
{
    test_server_stop(&server);
    return 0;
}

static replayd_stats stats_of(const char *name)
{
    replayd_client *client = test_server_connect(&server);
    replayd_table *table;
    replayd_stats stats = {.size = sizeof stats};
    assert_ok(replayd_table_open(client, name, NULL, &table, &test_error));
    assert_ok(replayd_table_stats(table, &stats, &test_error));
    replayd_table_close(table);
    replayd_client_close(client);
    return stats;
}

TEST(the_minimal_actor_stores_its_episode)
{
    program_run(&actor, 0, BIN_DIR "/example-minimal-actor");
    assert_int_equal(stats_of("walk").items, 100);
    assert_int_equal(stats_of("walk").episodes, 1);
}

TEST(the_learner_trains_on_what_the_actor_replays)
{
    program_start(&learner, (const char *const[]){BIN_DIR "/example-learner", NULL});
    program_run(&actor, 0, BIN_DIR "/example-actor", EPISODES "/atari");
    program_expect(&learner, 0);
    assert_contains(actor.out, "20128 steps in 34 episodes are durable");
    assert_contains(learner.out, "1000 batches of 16x65, mean reward");
    assert_contains(learner.out, "items/GB");
    assert_int_equal(stats_of("train").items, 20128);
    assert_int_equal(stats_of("train").episodes, 34);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_minimal_actor_stores_its_episode),
        cmocka_unit_test(the_learner_trains_on_what_the_actor_replays),
    };
    return cmocka_run_group_tests(tests, start_server, stop_server);
}
