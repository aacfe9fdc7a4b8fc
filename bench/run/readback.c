#include "bench/run/readback.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

/* The driver is loaded at run time, so that the program starts on a machine without one. It is not
 * initialised here: the sampler whose batches are read has done that. */
struct readback {
    int (*get_device)(int *device, int ordinal);
    int (*retain_context)(void **context, int device);
    int (*release_context)(int device);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*copy_to_host)(void *to, uint64_t from, size_t bytes);
    int device;
    void *context;
    struct buffer buffer;
};

/* Through memcpy, because ISO C has no conversion from dlsym's result to a function pointer. */
static bool resolve(void *driver, const char *name, void *function)
{
    void *address = dlsym(driver, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

replayd_status readback_open(int device, struct readback **readback, replayd_error *error)
{
    struct readback *self = *readback = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_MEMORY(error);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || !resolve(driver, "cuDeviceGet", &self->get_device) ||
        !resolve(driver, "cuDevicePrimaryCtxRetain", &self->retain_context) ||
        !resolve(driver, "cuDevicePrimaryCtxRelease_v2", &self->release_context) ||
        !resolve(driver, "cuCtxPushCurrent_v2", &self->push_context) ||
        !resolve(driver, "cuCtxPopCurrent_v2", &self->pop_context) ||
        !resolve(driver, "cuMemcpyDtoH_v2", &self->copy_to_host))
        return FAIL(error, REPLAYD_DEVICE, "cannot load the CUDA driver: %s", dlerror());

    int result = self->get_device(&self->device, device);
    if (!result)
        result = self->retain_context(&self->context, self->device);
    if (!result)
        result = self->push_context(self->context);
    if (result)
        return FAIL(error, REPLAYD_DEVICE, "cannot use cuda:%d: CUDA error %d", device, result);
    return REPLAYD_OK;
}

replayd_status readback_copy(struct readback *readback, const void *on_device, size_t bytes,
                             const void **copy, replayd_error *error)
{
    void *room = buffer_reserve(&readback->buffer, bytes);
    if (!room)
        return FAIL_NO_MEMORY(error);
    int result = readback->copy_to_host(room, (uintptr_t)on_device, bytes);
    if (result)
        return FAIL(error, REPLAYD_DEVICE, "cannot copy from the GPU: CUDA error %d", result);
    *copy = room;
    return REPLAYD_OK;
}

void readback_close(struct readback *readback)
{
    if (!readback)
        return;
    if (readback->context) {
        readback->pop_context(&readback->context);
        readback->release_context(readback->device);
    }
    buffer_free(&readback->buffer);
    free(readback);
}
