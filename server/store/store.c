#include "server/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"

#define MAGIC "replayd"

enum {
    SHORT_KEY_BYTES = 12,
    KEY_BYTES = 20,
    NODE_BYTES = 10 + SHORT_KEY_BYTES, /* LMDB's overhead for each entry */
    PAGE_HEADER_BYTES = 16,
    MAX_READERS = 64,
};

/* About what any commit writes to the tree. */
#define COMMIT_STRAY_BYTES (64 * KB)

static const char *const db_names[DB_COUNT] = {"meta",     "tables", "counters", "streams",
                                               "contents", "values", "pages"};

struct written {
    enum store_db db;
    struct store_key key;
};

struct store {
    const struct folder *folder;
    const struct budget *budget;
    MDB_env *environment;
    MDB_dbi dbs[DB_COUNT];
    int file;
    const uint8_t *map;
    uint64_t map_bytes, page_bytes;
    uint64_t id;
    _Atomic uint64_t file_bytes, written_bytes;
    struct governor *governor;
    /* Of the write transaction: entries with pages of their own, and the bytes of the rest. */
    struct buffer written;
    uint64_t stray_bytes;
};

static MDB_val encode_key(enum store_db db, struct store_key key, uint8_t bytes[KEY_BYTES])
{
    store_big_endian(bytes, 8, key.number);
    store_big_endian(bytes + 8, 4, key.table);
    store_big_endian(bytes + 12, 2, key.column);
    store_big_endian(bytes + 14, 6, key.page);
    return (MDB_val){db == DB_PAGES ? KEY_BYTES : SHORT_KEY_BYTES, bytes};
}

static struct store_key decode_key(MDB_val name)
{
    uint8_t bytes[KEY_BYTES] = {0};
    memcpy(bytes, name.mv_data, min_u64(name.mv_size, sizeof bytes));
    return (struct store_key){(uint32_t)load_big_endian(bytes + 8, 4), load_big_endian(bytes, 8),
                              (uint32_t)load_big_endian(bytes + 12, 2),
                              load_big_endian(bytes + 14, 6)};
}

static bool has_own_pages(const struct store *store, size_t size)
{
    return size + NODE_BYTES > (store->page_bytes - PAGE_HEADER_BYTES) / 2;
}

uint32_t store_cost(const struct store *store, size_t size)
{
    if (has_own_pages(store, size))
        return (uint32_t)(round_up(size + PAGE_HEADER_BYTES, store->page_bytes) + sizeof(uint64_t) +
                          NODE_BYTES);
    /* Its share of a leaf that is filled with its like. */
    return (uint32_t)(store->page_bytes /
                      ((store->page_bytes - PAGE_HEADER_BYTES) / (size + NODE_BYTES)));
}

uint64_t store_id(const struct store *store)
{
    return store->id;
}

uint64_t store_file_bytes(const struct store *store)
{
    return store->file_bytes;
}

uint64_t store_written_bytes(const struct store *store)
{
    return store->written_bytes;
}

struct governor *store_governor(const struct store *store)
{
    return store->governor;
}

struct file_range store_range(const struct store *store, struct span found)
{
    return (struct file_range){(uintptr_t)found.data - (uintptr_t)store->map, found.size};
}

struct transaction store_read(struct store *store)
{
    struct transaction transaction = {.store = store};
    transaction.failure = mdb_txn_begin(store->environment, NULL, MDB_RDONLY, &transaction.handle);
    return transaction;
}

struct transaction store_write(struct store *store)
{
    buffer_clear(&store->written);
    store->stray_bytes = COMMIT_STRAY_BYTES;
    struct transaction transaction = {.store = store};
    transaction.failure = mdb_txn_begin(store->environment, NULL, 0, &transaction.handle);
    return transaction;
}

void transaction_end(struct transaction *transaction)
{
    if (transaction->handle)
        mdb_txn_abort(transaction->handle);
    transaction->handle = NULL;
}

replayd_status transaction_status(const struct transaction *transaction, replayd_error *error)
{
    const struct store *store = transaction->store;
    int failure = transaction->failure;
    if (failure == 0)
        return REPLAYD_OK;
    if (failure == ENOMEM)
        return FAIL_NO_MEMORY(error);
    if (failure == ENOSPC || failure == EDQUOT || failure == EFBIG || failure == MDB_MAP_FULL)
        return FAIL(error, REPLAYD_FULL,
                    "the disk that holds \"%s\" is full; free some space, or lower --disk-gb",
                    store->folder->path);
    return FAIL(error, failure < 0 ? REPLAYD_CORRUPT : REPLAYD_SYSTEM, "the store in \"%s\": %s",
                store->folder->path, mdb_strerror(failure));
}

struct span transaction_find(struct transaction *transaction, enum store_db db,
                             struct store_key key)
{
    uint8_t bytes[KEY_BYTES];
    MDB_val name = encode_key(db, key, bytes), entry = {0};
    governor_touch(transaction->store->governor);
    int code = transaction->failure
                   ? transaction->failure
                   : mdb_get(transaction->handle, transaction->store->dbs[db], &name, &entry);
    if (code != MDB_NOTFOUND)
        transaction->failure = code;
    return code ? (struct span){.failed = true} : span_of(entry.mv_data, entry.mv_size);
}

static struct span load(const struct store *store, struct span found)
{
    if (has_own_pages(store, found.size)) {
        governor_admit(store->governor, store_range(store, found));
        governor_prefetch(store->governor, store_range(store, found));
    }
    return found;
}

struct span transaction_load(struct transaction *transaction, enum store_db db,
                             struct store_key key)
{
    return load(transaction->store, transaction_find(transaction, db, key));
}

void transaction_copy(struct transaction *transaction, struct span found, uint8_t *out)
{
    struct file_range range = store_range(transaction->store, found);
    transaction->copied_bytes += range.size;
    for (uint64_t done = 0; done < range.size && !transaction->failure;) {
        ssize_t count = pread(transaction->store->file, out + done, range.size - done,
                              (off_t)(range.offset + done));
        if (count > 0)
            done += (uint64_t)count;
        else if (count == 0 || errno != EINTR)
            transaction->failure = count == 0 ? MDB_CORRUPTED : errno;
    }
}

struct span transaction_fetch(struct transaction *transaction, struct span found,
                              struct buffer *copy)
{
    const struct store *store = transaction->store;
    if (found.size == 0 || governor_allows(store->governor, store_range(store, found)))
        return found;
    buffer_clear(copy);
    uint8_t *room = buffer_extend(copy, found.size);
    if (!room && !transaction->failure)
        transaction->failure = ENOMEM;
    transaction_copy(transaction, found, room);
    governor_drop(store->governor, store_range(store, found));
    return transaction->failure ? (struct span){.failed = true} : buffer_span(copy);
}

replayd_status transaction_scan(struct transaction *transaction, enum store_db db,
                                store_visitor *visit, void *context, replayd_error *error)
{
    const struct store *store = transaction->store;
    MDB_cursor *cursor = NULL;
    if (!transaction->failure)
        transaction->failure = mdb_cursor_open(transaction->handle, store->dbs[db], &cursor);
    MDB_val name, entry;
    replayd_status status = REPLAYD_OK;
    uintptr_t leaf = 0;
    for (MDB_cursor_op step = MDB_FIRST; !transaction->failure && !status; step = MDB_NEXT) {
        int code = mdb_cursor_get(cursor, &name, &entry, step);
        if (code != 0) {
            transaction->failure = code == MDB_NOTFOUND ? 0 : code;
            break;
        }
        if (leaf != (uintptr_t)name.mv_data / store->page_bytes)
            governor_touch(store->governor);
        leaf = (uintptr_t)name.mv_data / store->page_bytes;
        struct span found = span_of(entry.mv_data, entry.mv_size);
        status =
            visit(context, decode_key(name), db == DB_PAGES ? found : load(store, found), error);
    }
    if (cursor)
        mdb_cursor_close(cursor);
    return status != REPLAYD_OK ? status : transaction_status(transaction, error);
}

uint8_t *transaction_reserve(struct transaction *transaction, enum store_db db,
                             struct store_key key, size_t size)
{
    struct store *store = transaction->store;
    uint8_t bytes[KEY_BYTES];
    MDB_val name = encode_key(db, key, bytes), entry = {.mv_size = size};
    if (has_own_pages(store, size))
        put_bytes(&store->written, &(struct written){db, key}, sizeof(struct written));
    else
        store->stray_bytes += db == DB_PAGES ? store->page_bytes : 2 * (size + NODE_BYTES);
    store->written_bytes += has_own_pages(store, size) ? store_cost(store, size) : 0;
    /* Serials only rise. Told so, LMDB fills each leaf rather than leave it half empty. */
    unsigned flags = MDB_RESERVE | (db == DB_CONTENTS || db == DB_VALUES ? MDB_APPEND : 0);
    if (store->written.failed && !transaction->failure)
        transaction->failure = ENOMEM;
    if (!transaction->failure)
        transaction->failure = mdb_put(transaction->handle, store->dbs[db], &name, &entry, flags);
    return transaction->failure ? NULL : entry.mv_data;
}

void transaction_put(struct transaction *transaction, enum store_db db, struct store_key key,
                     const struct buffer *entry)
{
    if (entry->failed && !transaction->failure)
        transaction->failure = ENOMEM;
    uint8_t *room = transaction_reserve(transaction, db, key, entry->size);
    if (room)
        memcpy(room, entry->data, entry->size);
}

uint32_t transaction_delete(struct transaction *transaction, enum store_db db, struct store_key key)
{
    struct store *store = transaction->store;
    struct span found = transaction_find(transaction, db, key);
    if (found.failed)
        return 0;
    /* Deleting such an entry reads its first page. Its place is about to be written again, so it
     * would be admitted soon in any case. */
    struct file_range range = store_range(store, found);
    if (has_own_pages(store, found.size) && range.offset < store->map_bytes)
        governor_admit(store->governor, (struct file_range){range.offset, 1});
    uint8_t bytes[KEY_BYTES];
    MDB_val name = encode_key(db, key, bytes);
    transaction->failure = mdb_del(transaction->handle, store->dbs[db], &name, NULL);
    return store_cost(store, found.size);
}

/* LMDB tells where it put an entry only after the commit. */
static void admit_written(struct store *store)
{
    struct transaction reader = store_read(store);
    const struct written *written = (const struct written *)store->written.data;
    for (size_t i = 0; i < store->written.size / sizeof *written; i++) {
        struct span found = transaction_find(&reader, written[i].db, written[i].key);
        if (!found.failed)
            governor_admit(store->governor, store_range(store, found));
    }
    transaction_end(&reader);
}

replayd_status transaction_commit(struct transaction *transaction, replayd_error *error)
{
    struct store *store = transaction->store;
    if (!transaction->failure) {
        /* LMDB reports a write that a full disk cut short as EIO. Only a real one sets errno. */
        errno = 0;
        int code = mdb_txn_commit(transaction->handle);
        transaction->failure = code == EIO && errno != EIO ? ENOSPC : code;
        transaction->handle = NULL;
    }
    transaction_end(transaction);
    if (!transaction->failure)
        admit_written(store);
    store->written_bytes += store->stray_bytes;
    store->file_bytes = folder_data_bytes(store->folder);
    governor_committed(store->governor, store->file_bytes, store->stray_bytes);
    return transaction_status(transaction, error);
}

static replayd_status open_environment(struct store *store, replayd_error *error)
{
    /* Growing a map unmaps it under its readers, and a full one can refuse even deletes. So it is
     * mapped once, far larger than the file will be; the disk budget is enforced elsewhere. */
    store->map_bytes = round_up(2 * max_u64(store->budget->disk_bytes, store->file_bytes), GB) + GB;
    int code = mdb_env_create(&store->environment);
    if (code == 0) {
        mdb_env_set_maxdbs(store->environment, DB_COUNT);
        mdb_env_set_maxreaders(store->environment, MAX_READERS);
        mdb_env_set_mapsize(store->environment, store->map_bytes);
        code =
            mdb_env_open(store->environment, store->folder->path, MDB_NOTLS | MDB_NORDAHEAD, 0600);
    }
    if (code == ENOMEM)
        return FAIL(error, REPLAYD_NO_MEMORY,
                    "cannot reserve %s of address space for the store; raise `ulimit -v`, or "
                    "lower --disk-gb",
                    text_bytes((double)store->map_bytes).text);
    if (code != 0)
        return transaction_status(&(struct transaction){store, .failure = code}, error);
    MDB_stat status;
    mdb_env_stat(store->environment, &status);
    mdb_env_get_fd(store->environment, &store->file);
    store->page_bytes = status.ms_psize;
    if (status.ms_entries > 0)
        return REPLAYD_OK;

    struct buffer meta = {0};
    put_bytes(&meta, MAGIC, sizeof MAGIC);
    put_u32(&meta, STORE_FORMAT);
    put_u64(&meta, random_entropy() >> 16);
    struct transaction writer = store_write(store);
    for (int db = 0; db < DB_COUNT && !writer.failure; db++)
        writer.failure = mdb_dbi_open(writer.handle, db_names[db], MDB_CREATE, &store->dbs[db]);
    transaction_put(&writer, DB_META, (struct store_key){0}, &meta);
    buffer_free(&meta);
    if (writer.failure)
        transaction_end(&writer);
    else
        writer.failure = mdb_txn_commit(writer.handle);
    if (!writer.failure && fsync(store->folder->descriptor) != 0)
        writer.failure = errno;
    return transaction_status(&writer, error);
}

/* LMDB does not say where its map is, but the kernel can, given an address inside it. */
static const uint8_t *find_map(const uint8_t *inside)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    const uint8_t *map = NULL;
    uintptr_t start, end, offset;
    while (maps && !map &&
           fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*s %" SCNxPTR "%*[^\n]", &start, &end,
                  &offset) == 3)
        if (start <= (uintptr_t)inside && (uintptr_t)inside < end)
            map = inside - ((uintptr_t)inside - start + offset);
    if (maps)
        fclose(maps);
    return map;
}

static replayd_status read_meta(struct store *store, MDB_txn *handle, replayd_error *error)
{
    uint8_t bytes[KEY_BYTES];
    MDB_val name = encode_key(DB_META, (struct store_key){0}, bytes), entry = {0};
    if (mdb_dbi_open(handle, db_names[DB_META], 0, &store->dbs[DB_META]) == 0)
        mdb_get(handle, store->dbs[DB_META], &name, &entry);
    struct span meta = span_of(entry.mv_data, entry.mv_size);
    struct span magic = take_span(&meta, sizeof MAGIC);
    uint32_t format = take_u32(&meta);
    store->id = take_u64(&meta);
    if (meta.failed || memcmp(magic.data, MAGIC, sizeof MAGIC) != 0)
        return FAIL(error, REPLAYD_INVALID,
                    "\"%s\" holds some other program's LMDB database; pass another --dir",
                    store->folder->path);
    if (format != STORE_FORMAT)
        return FAIL(error, REPLAYD_INVALID,
                    "the store in \"%s\" has format %" PRIu32 " and this replayd reads format %d; "
                    "use a newer replayd",
                    store->folder->path, format, STORE_FORMAT);
    store->map = find_map(magic.data);
    if (!store->map)
        return FAIL(error, REPLAYD_SYSTEM, "cannot read /proc/self/maps; is /proc mounted?");
    return REPLAYD_OK;
}

static replayd_status open_dbs(struct store *store, replayd_error *error)
{
    struct transaction reader = store_read(store);
    replayd_status status = reader.failure ? REPLAYD_OK : read_meta(store, reader.handle, error);
    for (int db = 0; db < DB_COUNT && !reader.failure && status == REPLAYD_OK; db++)
        reader.failure = mdb_dbi_open(reader.handle, db_names[db], 0, &store->dbs[db]);
    if (reader.failure || status != REPLAYD_OK)
        transaction_end(&reader);
    else
        reader.failure = mdb_txn_commit(reader.handle); /* which keeps the handles open */
    return status != REPLAYD_OK ? status : transaction_status(&reader, error);
}

replayd_status store_open(const struct folder *folder, const struct budget *budget,
                          struct store **out, replayd_error *error)
{
    struct store *store = *out = calloc(1, sizeof *store);
    if (!store)
        return FAIL_NO_MEMORY(error);
    store->folder = folder;
    store->budget = budget;
    store->file_bytes = folder_data_bytes(folder);
    replayd_status status = open_environment(store, error);
    if (status == REPLAYD_OK)
        status = open_dbs(store, error);
    if (status == REPLAYD_OK) {
        store->file_bytes = folder_data_bytes(folder);
        store->governor =
            governor_create(budget, store->file, store->file_bytes, store->map, store->map_bytes);
        status = store->governor ? REPLAYD_OK : FAIL_NO_MEMORY(error);
    }
    if (status != REPLAYD_OK) {
        store_close(store);
        *out = NULL;
    }
    return status;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    governor_free(store->governor);
    if (store->environment)
        mdb_env_close(store->environment);
    buffer_free(&store->written);
    free(store);
}
