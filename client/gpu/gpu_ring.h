/* A sampler's pinned host slots, their twins on a GPU, and the fences between the two.
 *
 * A slot goes round: filled on the host, uploaded, used by streams, released. Three things must
 * stay true. A stream reads a device slot only after its upload. A host slot is refilled only after
 * its upload. A device slot is overwritten only after the work of the streams that used it.
 *
 * No call but open and close waits for the GPU. Calls on different slots may run at the same time,
 * on any threads; each leaves the thread's current CUDA context as it found it. */
#ifndef CLIENT_GPU_GPU_RING_H
#define CLIENT_GPU_GPU_RING_H

#include <replayd/replayd.h>

struct gpu_ring;

/* Loads the driver and allocates every slot, aligned to 256 bytes, on GPU `ordinal`. The first
 * `device_bytes` of a slot's `host_bytes` are what is uploaded; both are multiples of 256. */
replayd_status gpu_ring_open(int ordinal, size_t slots, size_t host_bytes, size_t device_bytes,
                             struct gpu_ring **ring, replayd_error *error);

/* Frees the slots, once the GPU has finished with them. */
void gpu_ring_close(struct gpu_ring *ring);

void *gpu_ring_host(const struct gpu_ring *ring, size_t slot);
void *gpu_ring_device(const struct gpu_ring *ring, size_t slot);

/* Whether the slot's last upload, if any, has finished, so that its host side may be refilled. */
replayd_status gpu_ring_can_fill(struct gpu_ring *ring, size_t slot, bool *can_fill,
                                 replayd_error *error);

/* Queues the slot's upload. Called on the library's own threads only. */
replayd_status gpu_ring_upload(struct gpu_ring *ring, size_t slot, replayd_error *error);

/* Makes `stream` wait for the slot's upload. */
replayd_status gpu_ring_hand_over(struct gpu_ring *ring, size_t slot, void *stream,
                                  replayd_error *error);

/* The same, and gpu_ring_release will cover `stream` too. Threads may share one slot at once. */
replayd_status gpu_ring_share(struct gpu_ring *ring, size_t slot, void *stream,
                              replayd_error *error);

/* Makes the slot's next upload wait for the work queued so far on `stream` and the shared ones. */
replayd_status gpu_ring_release(struct gpu_ring *ring, size_t slot, void *stream,
                                replayd_error *error);

#endif
