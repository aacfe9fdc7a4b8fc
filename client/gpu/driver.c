#include "client/gpu/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

struct driver driver;

static pid_t loaded_by; /* 0 if loading failed */
static replayd_error load_error;

/* The library is never unloaded: it runs threads of its own. */
static void load(void)
{
    static const struct {
        const char *name;
        void **function;
    } symbols[] = {
#define DESCRIBE(name) {#name, (void **)&driver.name},
        DRIVER_FUNCTIONS(DESCRIBE)
#undef DESCRIBE
    };

    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        error_format(&load_error,
                     "no NVIDIA driver (%s); install one, start the container with the GPU "
                     "attached, or name no device",
                     dlerror());
        return;
    }
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        *symbols[i].function = dlsym(library, symbols[i].name);
        if (!*symbols[i].function) {
            error_format(&load_error, "the NVIDIA driver has no %s; install one for CUDA 12 or 13",
                         symbols[i].name);
            return;
        }
    }
    loaded_by = getpid();
}

replayd_status driver_start(replayd_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!loaded_by)
        return FAIL(error, REPLAYD_DEVICE, "%s", load_error.message);

    /* A child must not enter a driver whose locks it may have inherited held. If it was another
     * library that used CUDA before the fork, only the driver can tell, and it answers the same. */
    CUresult result = loaded_by == getpid() ? driver.cuInit(0) : CUDA_ERROR_NOT_INITIALIZED;
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return FAIL(error, REPLAYD_DEVICE,
                    "CUDA cannot start in this process, as when its parent used CUDA before a "
                    "fork; start the process with spawn, or fork before anything uses the GPU");
    if (result == CUDA_ERROR_NO_DEVICE)
        return FAIL(error, REPLAYD_DEVICE,
                    "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return driver_check(result, "start the NVIDIA driver", error);
}

replayd_status driver_check(CUresult result, const char *action, replayd_error *error)
{
    if (result == CUDA_SUCCESS)
        return REPLAYD_OK;
    const char *cause;
    if (driver.cuGetErrorString(result, &cause) != CUDA_SUCCESS)
        cause = "the driver gives no reason";
    return FAIL(error, REPLAYD_DEVICE, "cannot %s: %s (CUDA error %d)", action, cause, (int)result);
}
