/* The messages of sampling. A client first draws, which picks steps and is charged once, and then
 * reads what it drew, in as many replies as that takes and with no state in the server. */
#ifndef PROTO_SAMPLING_H
#define PROTO_SAMPLING_H

#include "proto/chunk.h"

enum { WIRE_MAX_DRAWS = 16384, WIRE_MAX_EPISODES = 4096 };

enum shape_kind { SHAPE_WINDOW = 0, SHAPE_WINDOW_ACROSS = 1, SHAPE_TRANSITION = 2 };

/* Says which steps can start a draw. */
struct shape {
    enum shape_kind kind;
    uint32_t length;  /* a window's steps, or the most that a transition takes */
    uint32_t history; /* rows before the start that a transition's stack needs */
    uint32_t stride;  /* starts are multiples of this */
};

struct draw_request {
    struct shape shape;
    replayd_order order;
    uint32_t advance; /* online and fifo: from one start to the next */
    bool replaces;    /* it stands in for draws that were evicted unread, so it is not charged */
    bool checks_only; /* it draws nothing, and fails only if it never could */
    uint64_t sampler; /* random: who holds what it draws from a queue */
    uint64_t seed;
    uint64_t delivered; /* draws numbered below this have reached the caller */
    uint64_t first;     /* the number of its first draw */
    uint32_t count;
};

/* What it counts as in sampled steps. */
static inline uint64_t draw_request_steps(const struct draw_request *request)
{
    return (uint64_t)request->count *
           (request->shape.kind == SHAPE_TRANSITION ? 1 : request->shape.length);
}

void draw_request_put(struct buffer *out, const struct draw_request *request);
struct draw_request draw_request_take(struct span *in);

/* The steps [start - before, start + rows) of a stream. */
struct stretch {
    uint64_t stream, start;
    uint32_t before, rows;
};

void stretch_put(struct buffer *out, const struct stretch *stretch);
struct stretch stretch_take(struct span *in);

/* The byte before a reply's draws. */
enum { DRAW_REWARD_COMES_LATER = 1, DRAW_CHARGED = 2 };

struct draw {
    struct stretch stretch;
    uint32_t steps;     /* that a transition takes; its successor may lie past the stretch */
    bool terminated;    /* it ends in a terminal state */
    double probability; /* in the prioritized order, */
    double least_ratio; /* and the least probability over that */
};

void draw_put(struct buffer *out, const struct draw *draw);
struct draw draw_take(struct span *in);

void wanted_put(struct buffer *out, const struct schema *schema, const struct wanted *wanted);
void wanted_take(struct span *in, const struct schema *schema, struct wanted *wanted);

enum step_flag { STEP_FIRST = 1, STEP_LAST = 2, STEP_TERMINAL = 4, STEP_FINAL = 8 };

enum { WIRE_SLICE_HEAD_BYTES = 18 };

/* A reply's slices follow one another through its request's stretches. */
struct wire_slice {
    struct slice slice; /* its stream and start do not travel */
    struct span flags;  /* a byte of step_flag for each row */
    struct span blocks; /* the ranges that slice_ranges gives, then the rows of paged fields */
};

/* Puts all but the blocks themselves, of which it needs only the size. */
void wire_slice_put(struct buffer *out, const struct wire_slice *slice);
struct wire_slice wire_slice_take(struct span *in);

/* What has become of a sampler's draws. */
struct settlement {
    uint64_t sampler;
    uint64_t delivered; /* those numbered below this have reached the caller */
    bool closing;       /* the others never will */
};

void settlement_put(struct buffer *out, const struct settlement *settlement);
struct settlement settlement_take(struct span *in);

struct wire_episode {
    uint64_t ordinal, stream, first, length;
    bool terminated;
};

void wire_episode_put(struct buffer *out, const struct wire_episode *episode);
struct wire_episode wire_episode_take(struct span *in);

#endif
