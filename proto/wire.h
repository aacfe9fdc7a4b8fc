/* The messages between a client and the server; docs/protocol.md gives their bytes and rules.
 * A take function fails its span if what it read is malformed. */
#ifndef PROTO_WIRE_H
#define PROTO_WIRE_H

#include "proto/chunk.h"

enum {
    WIRE_VERSION = 1,
    WIRE_HEADER_BYTES = 16,
    WIRE_FREE_BYTES = 1024,           /* a larger request needs a reservation */
    WIRE_MAX_CALLS = 128,             /* that a session may have unanswered */
    WIRE_PING_SECONDS = 1,            /* each side pings this often */
    WIRE_LEASE_SECONDS = 10,          /* a session that is silent for this long ends */
    WIRE_CHUNK_HEAD_BOUND = 9 * 1024, /* a request's bytes around the data of one chunk */
};

enum wire_kind {
    WIRE_WELCOME = 1,
    WIRE_PING = 2,
    WIRE_RESERVE = 3,
    WIRE_TABLE_OPEN = 16,
    WIRE_TABLE_CONFIGURE = 17,
    WIRE_TABLE_CLEAR = 18,
    WIRE_TABLE_SCHEMA = 19,
    WIRE_TABLE_STATS = 20,
    WIRE_INSERT = 32,
    WIRE_SAMPLE = 48,
};

enum { WIRE_HAS_WRITERS = 1 };

struct wire_header {
    uint16_t version;
    uint8_t kind;
    uint8_t code; /* a request's flags; a reply's status, whose body is the message if not OK */
    uint32_t call;
    uint64_t session;
};

/* A header has a fixed place, so it can be written after the body, and again for a retry. */
void wire_header_store(uint8_t *bytes, struct wire_header header);
struct wire_header wire_header_take(struct span *in);

struct wire_welcome {
    uint64_t store;         /* 48 bits: the first part of every id */
    uint32_t request_bytes; /* the most in one request */
    uint32_t insert_bytes;  /* the most in an insert of more than one chunk */
};

void wire_welcome_put(struct buffer *out, const struct wire_welcome *welcome);
struct wire_welcome wire_welcome_take(struct span *in);

/* What replayd_table_configure can change. */
struct table_limits {
    int64_t capacity; /* or REPLAYD_UNSET */
};

void table_limits_put(struct buffer *out, const struct table_limits *limits);
struct table_limits table_limits_take(struct span *in);
replayd_status table_limits_check(const struct table_limits *limits, replayd_error *error);

/* Followed by a schema. */
struct wire_open {
    char name[NAME_MAX_BYTES + 1];
    bool create, exist_ok;
    uint64_t token; /* random, so that the server can tell a retry from a second request */
    struct table_limits limits;
};

void wire_open_put(struct buffer *out, const struct wire_open *open);
struct wire_open wire_open_take(struct span *in);

void wire_stats_put(struct buffer *out, const replayd_stats *stats);
replayd_stats wire_stats_take(struct span *in);

/* The byte before each chunk of an insert. */
enum chunk_role {
    ROLE_PIECE = 0,    /* new rows of a chunk that is still open, for the journal */
    ROLE_FINISHED = 1, /* supersedes the pieces that it covers */
    ROLE_LAST = 2,     /* finished, and the stream has no more */
};

struct wire_chunk {
    enum chunk_role role;
    struct chunk_head head;
    struct span data;
};

struct wire_chunk wire_chunk_take(struct span *in);

enum { WIRE_CLOSE_CHUNKS = 1 }; /* in an insert's reply: send finished chunks in place of pieces */

/* Which windows are valid. */
struct window_shape {
    uint32_t length;
    bool cross_episodes;
};

/* Asks for the windows numbered from `first_draw` on. A reply holds as many slices of them as the
 * server has room for, and the next request resumes where it stopped. */
struct wire_sample {
    struct window_shape shape;
    uint64_t seed;
    uint64_t first_draw;
    uint32_t draws;
    struct {
        uint32_t offset;           /* steps of the first window that the client has; 0: none */
        uint64_t stream, position; /* the step that follows them */
    } resume;
    struct field_set fields;
};

void wire_sample_put(struct buffer *out, const struct wire_sample *sample);
struct wire_sample wire_sample_take(struct span *in);

enum step_flag { STEP_FIRST = 1, STEP_LAST = 2, STEP_TERMINAL = 4, STEP_FINAL = 8 };

enum { WIRE_SLICE_HEAD_BYTES = 34 };

struct wire_slice {
    uint32_t draw;   /* counted from the request's first */
    uint32_t offset; /* of its first row in that window */
    struct slice slice;
    struct span flags;  /* a byte of step_flag for each row */
    struct span blocks; /* the ranges that slice_ranges gives */
};

/* Puts all but the blocks themselves, of which it needs only the size. */
void wire_slice_put(struct buffer *out, const struct wire_slice *slice);
struct wire_slice wire_slice_take(struct span *in);

#endif
