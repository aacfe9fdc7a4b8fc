/* Keys: who gets in over tcp, and what the others are told. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/key_file.h"
#include "tests/support/steps.h"

struct keys {
    char server[PATH_MAX], client[PATH_MAX];
};

static struct keys make_keys(void)
{
    struct keys keys;
    const char *folder = test_folder();
    assert_ok(replayd_keygen(folder, &test_error));
    snprintf(keys.server, sizeof keys.server, "%s/server.key", folder);
    snprintf(keys.client, sizeof keys.client, "%s/client.key", folder);
    return keys;
}

static replayd_status connect_with(const char *endpoint, const char *key_file,
                                   replayd_client **client)
{
    replayd_client_options options = REPLAYD_CLIENT_OPTIONS_INIT;
    options.endpoint = endpoint;
    options.key_file = key_file;
    options.connect_timeout_seconds = 60;
    return replayd_client_open(&options, client, &test_error);
}

static replayd_status try_key(const struct test_server *server, const char *key_file)
{
    replayd_client *client;
    replayd_status status = connect_with(server->endpoint, key_file, &client);
    replayd_client_close(client);
    return status;
}

static struct key_file read_keys(const char *path, enum key_owner owner)
{
    struct key_file keys;
    assert_ok(key_file_read(&keys, path, owner, &test_error));
    return keys;
}

static void write_text(const char *path, const char *mode, const char *before, struct key key,
                       const char *after)
{
    FILE *file = fopen(path, mode);
    fprintf(file, "%s%s%s", before, key.text, after);
    fclose(file);
}

TEST(keys_are_their_owners_alone_and_are_never_overwritten)
{
    struct keys keys = make_keys();
    struct stat status;
    assert_true(stat(keys.server, &status) == 0 && (status.st_mode & 0777) == 0600);
    assert_true(stat(keys.client, &status) == 0 && (status.st_mode & 0777) == 0600);
    struct key secret = read_keys(keys.client, KEY_OF_CLIENT).secret;
    assert_int_equal(remove(keys.server), 0);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(keys.client, '/') - keys.client),
             keys.client);
    assert_fails(replayd_keygen(folder, &test_error), REPLAYD_EXISTS, "already has");
    assert_int_not_equal(stat(keys.server, &status), 0);
    assert_string_equal(read_keys(keys.client, KEY_OF_CLIENT).secret.text, secret.text);
}

TEST(a_client_with_the_key_writes_and_samples_through_a_restart)
{
    struct keys keys = make_keys();
    struct rig rig = {0};
    test_server_start(&rig.server, "--listen", "tcp://127.0.0.1:*", "--key-file", keys.server);
    char endpoint[sizeof rig.server.endpoint];
    memcpy(endpoint, rig.server.endpoint, sizeof endpoint);
    assert_ok(connect_with(endpoint, keys.client, &rig.client));
    assert_ok(replayd_table_open(rig.client, "train", NULL, &rig.table, &test_error));
    rig_write_stream(&rig, 1, 2000);
    test_server_kill(&rig.server);
    test_server_start(&rig.server, "--listen", endpoint, "--key-file", keys.server);
    assert_holds(&rig, 1, 2000);

    /* The store's own socket is guarded by its mode instead. */
    snprintf(rig.server.endpoint, sizeof endpoint, "ipc://%s/replayd.sock", rig.server.dir);
    assert_ok(try_key(&rig.server, NULL));
    rig_stop(&rig);
}

TEST(each_kind_of_wrong_key_is_told_so)
{
    struct keys keys = make_keys(), others = make_keys(), stranger = make_keys();
    struct test_server server = {0}, keyless = {0};
    test_server_start(&server, "--listen", "tcp://127.0.0.1:*", "--key-file", keys.server);
    test_server_start(&keyless, "--listen", "tcp://127.0.0.1:*");
    assert_fails(try_key(&server, NULL), REPLAYD_UNAVAILABLE, "asks for a key");
    assert_fails(try_key(&server, others.client), REPLAYD_UNAVAILABLE, "has other keys or none");
    assert_fails(try_key(&keyless, keys.client), REPLAYD_UNAVAILABLE, " key");
    assert_fails(try_key(&server, keys.server), REPLAYD_INVALID, "the client.key is needed");
    assert_fails(try_key(&server, "no.key"), REPLAYD_INVALID, "\"no.key\": No such file");

    /* The server's public key is no secret, and is all that encryption alone would ask for. */
    write_text(stranger.client, "w", "client-secret ",
               read_keys(others.client, KEY_OF_CLIENT).secret, "\n");
    write_text(stranger.client, "a", "server-public ",
               read_keys(keys.client, KEY_OF_CLIENT).peers[0], "\n");
    assert_fails(try_key(&server, stranger.client), REPLAYD_UNAVAILABLE,
                 "does not admit this client's key");
    struct key public = read_keys(others.server, KEY_OF_SERVER).peers[0];
    assert_contains(test_server_log(&server), public.text);
    test_server_stop(&server);
    test_server_stop(&keyless);

    write_text(keys.server, "a", "\r\n# a colleague\r\n  client-public\t", public, " \r\n");
    test_server_start(&server, "--listen", "tcp://127.0.0.1:*", "--key-file", keys.server);
    assert_ok(try_key(&server, stranger.client));
    setenv("REPLAYD_KEY_FILE", keys.client, 1);
    assert_ok(try_key(&server, NULL));
    unsetenv("REPLAYD_KEY_FILE");
    test_server_stop(&server);
}

TEST(a_server_does_not_start_on_doubtful_keys)
{
    struct keys keys = make_keys();
    struct test_server server = {0};
    assert_refused(&server, "the server.key is needed", "--key-file", keys.client);
    assert_refused(&server, "not both", "--key-file", keys.server, "--insecure");
    struct key secret = read_keys(keys.server, KEY_OF_SERVER).secret;
    write_text(keys.server, "w", "server-secret ", secret, "\n");
    assert_refused(&server, "has no client-public", "--key-file", keys.server);
    write_text(keys.server, "w", "server-secret ", secret, "x\n");
    assert_refused(&server, "line 1: expected", "--key-file", keys.server);
    assert_null(strstr(server.log, secret.text));
    secret.text[35] = '#';
    write_text(keys.server, "w", "server-secret ", secret, "\n");
    assert_refused(&server, "line 1: expected", "--key-file", keys.server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_are_their_owners_alone_and_are_never_overwritten),
        cmocka_unit_test(a_client_with_the_key_writes_and_samples_through_a_restart),
        cmocka_unit_test(each_kind_of_wrong_key_is_told_so),
        cmocka_unit_test(a_server_does_not_start_on_doubtful_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
