#include "base/key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define Z85_DIGITS                                                                                 \
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const struct side {
    const char *file, *secret, *peer;
} sides[] = {
    [KEY_OF_SERVER] = {"server.key", "server-secret", "client-public"},
    [KEY_OF_CLIENT] = {"client.key", "client-secret", "server-public"},
};

/* Each five digits stand for 32 bits, and can spell a number that is too large for them. */
static bool is_key(const char *text)
{
    static const char digits[] = Z85_DIGITS;
    if (strlen(text) != KEY_TEXT_BYTES || strspn(text, digits) != KEY_TEXT_BYTES)
        return false;
    uint64_t group = 0;
    for (size_t i = 0; i < KEY_TEXT_BYTES && group <= UINT32_MAX; i++)
        group = (i % 5 ? group * 85 : 0) + (uint64_t)(strchr(digits, text[i]) - digits);
    return group <= UINT32_MAX;
}

/* The message never quotes the line, which may be a secret. */
static replayd_status read_line(struct key_file *keys, const char *line, enum key_owner owner,
                                replayd_error *error)
{
    const struct side *side = &sides[owner], *other = &sides[!owner];
    char label[16], text[64], more;
    int words = sscanf(line, "%15s %63s %c", label, text, &more);
    if (words < 1 || label[0] == '#')
        return REPLAYD_OK;
    if (strcmp(label, other->secret) == 0)
        return FAIL(error, REPLAYD_INVALID, "this is a %s, and the %s is needed", other->file,
                    side->file);
    bool is_secret = strcmp(label, side->secret) == 0;
    if (words != 2 || (!is_secret && strcmp(label, side->peer) != 0) || !is_key(text))
        return FAIL(error, REPLAYD_INVALID, "expected %s or %s, then a key of %d characters",
                    side->secret, side->peer, KEY_TEXT_BYTES);
    if (is_secret ? keys->secret.text[0] : keys->peer_count == KEY_FILE_MAX_PEERS)
        return FAIL(error, REPLAYD_INVALID, "one %s too many", label);
    memcpy(is_secret ? &keys->secret : &keys->peers[keys->peer_count++], text, sizeof(struct key));
    return REPLAYD_OK;
}

replayd_status key_file_read(struct key_file *keys, const char *path, enum key_owner owner,
                             replayd_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return FAIL(error, REPLAYD_INVALID, "cannot read the key file \"%s\": %s", path,
                    strerror(errno));
    *keys = (struct key_file){0};
    replayd_status status = REPLAYD_OK;
    char line[1024];
    int number = 0;
    while (status == REPLAYD_OK && number++ < 16 * KEY_FILE_MAX_PEERS &&
           fgets(line, sizeof line, file))
        status = read_line(keys, line + strspn(line, BYTE_ORDER_MARK), owner, error);
    fclose(file);
    if (status != REPLAYD_OK)
        return FAIL(error, status, "the key file \"%s\", line %d: %s", path, number,
                    error->message);
    if (!keys->secret.text[0] || keys->peer_count == 0)
        return FAIL(error, REPLAYD_INVALID,
                    "the key file \"%s\" has no %s; make keys with `replayctl keygen`", path,
                    keys->secret.text[0] ? sides[owner].peer : sides[owner].secret);
    return REPLAYD_OK;
}

/* Returns 0, or the errno of a failure that has left no file of ours behind. */
static int write_file(int folder, enum key_owner owner, const struct key_pair pairs[2])
{
    const struct side *side = &sides[owner];
    int file = openat(folder, side->file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return errno;
    bool written =
        dprintf(file, "# A key for replayd. Keep it secret.\n%s %s\n%s %s\n", side->secret,
                pairs[owner].secret.text, side->peer, pairs[!owner].public.text) > 0 &&
        fsync(file) == 0;
    int cause = written ? 0 : errno;
    close(file);
    if (!written)
        unlinkat(folder, side->file, 0);
    return cause;
}

replayd_status key_files_write(const char *dir, const struct key_pair pairs[2],
                               replayd_error *error)
{
    mkdir(dir, 0700);
    int folder = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int cause = folder < 0 ? errno : write_file(folder, KEY_OF_SERVER, pairs);
    if (cause == 0 && (cause = write_file(folder, KEY_OF_CLIENT, pairs)) != 0)
        unlinkat(folder, sides[KEY_OF_SERVER].file, 0);
    if (folder >= 0)
        close(folder);
    if (cause == EEXIST)
        return FAIL(error, REPLAYD_EXISTS,
                    "\"%s\" already has a server.key or a client.key; choose another folder", dir);
    if (cause != 0)
        return FAIL(error, REPLAYD_SYSTEM, "cannot write keys into \"%s\": %s", dir,
                    strerror(cause));
    return REPLAYD_OK;
}
