#include "server/net/workers.h"

#include <math.h>

#include "base/thread.h"
#include "server/log.h"

/* With no insert to ride along with, evictions are stored and garbage deleted after this long. */
#define CHORE_SECONDS 0.2

/* Readers mostly wait, so there are more of them than a small machine has cores. */
enum { LEAST_READERS = 8 };

static void *run_reader(void *argument)
{
    struct workers *workers = argument;
    struct reader reader = {0};
    for (struct list taken; queue_take(&workers->reads, INFINITY, 0, &taken);) {
        struct request *request = LIST_POP(&taken, struct request, link);
        request->status = request->handler->read(request, &reader, workers->catalog);
        queue_push(workers->done, request);
    }
    reader_free(&reader);
    return NULL;
}

struct committer {
    struct workers *workers;
    struct commit commit;
    replayd_status status; /* of the last commit */
    replayd_error error;
};

static void run_commit(struct committer *committer)
{
    if (committer->commit.broken)
        return;
    replayd_status before = committer->status;
    committer->status = commit_run(&committer->commit, &committer->error);
    if (committer->commit.broken)
        log_error("%s; stopping, with all that was confirmed safe", committer->error.message);
    else if (committer->status != before && committer->status != REPLAYD_OK)
        log_warning("inserts are waiting: %s", committer->error.message);
    committer->workers->broken = committer->commit.broken;
}

static void serve_writes(struct committer *committer, struct list *requests)
{
    bool needs_commit = false;
    LIST_EACH (link, requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        if (committer->commit.broken)
            request->needs_commit = true;
        else if (request->handler->prepare)
            request->status = request->handler->prepare(request, &committer->commit);
        request->needs_commit &= request->status == REPLAYD_OK;
        needs_commit |= request->needs_commit;
    }
    if (needs_commit)
        run_commit(committer);
    while (!list_is_empty(requests)) {
        struct request *request = LIST_POP(requests, struct request, link);
        if (request->needs_commit && committer->status != REPLAYD_OK) {
            /* Not the request's fault, so a writer keeps its steps and tries again. */
            request->status = committer->commit.broken ? REPLAYD_SYSTEM : committer->status;
            request->error = committer->error;
        }
        if (request->status == REPLAYD_OK && request->handler->finish)
            request->handler->finish(request, committer->commit.catalog);
        queue_push(committer->workers->done, request);
    }
}

static void *run_committer(void *argument)
{
    struct workers *workers = argument;
    struct committer committer = {workers, {workers->catalog}};
    uint64_t bytes = workers->catalog->budget->commit_bytes;
    double chores_due = 0;
    for (struct list taken; queue_take(&workers->writes, chores_due, bytes, &taken);) {
        bool idle = list_is_empty(&taken);
        if (!idle)
            serve_writes(&committer, &taken);
        else if (commit_has_chores(&committer.commit))
            run_commit(&committer);
        bool backlog = idle && !committer.status && commit_has_chores(&committer.commit);
        chores_due = clock_now() + (backlog ? 0 : CHORE_SECONDS);
    }
    run_commit(&committer);
    commit_free(&committer.commit);
    return NULL;
}

replayd_status workers_start(struct workers *workers, struct catalog *catalog, struct queue *done,
                             replayd_error *error)
{
    workers->catalog = catalog;
    workers->done = done;
    queue_init(&workers->reads, -1);
    queue_init(&workers->writes, -1);
    size_t wanted = 1 + clamp_u64(thread_cores(), LEAST_READERS, WORKERS_MAX_THREADS - 1);
    for (; workers->thread_count < wanted; workers->thread_count++) {
        bool first = workers->thread_count == 0;
        replayd_status status =
            thread_start(&workers->threads[workers->thread_count], first ? "committer" : "reader",
                         first ? run_committer : run_reader, workers, error);
        if (status != REPLAYD_OK)
            return status;
    }
    return REPLAYD_OK;
}

void workers_submit(struct workers *workers, struct request *request)
{
    queue_push(request->handler->read ? &workers->reads : &workers->writes, request);
}

void workers_stop(struct workers *workers)
{
    /* The committer is joined last, so that its final commit has the final count of samples. */
    queue_close(&workers->reads);
    for (; workers->thread_count > 0; workers->thread_count--) {
        if (workers->thread_count == 1)
            queue_close(&workers->writes);
        pthread_join(workers->threads[workers->thread_count - 1], NULL);
    }
}
