#include "client/gpu/readers.h"

#include <stdlib.h>

#include "client/gpu/fence.h"

struct reader {
    CUstream stream;
    CUevent finished;
};

static CUresult grow(struct readers *readers)
{
    struct reader *items = realloc(readers->items, (readers->capacity + 1) * sizeof *items);
    if (!items)
        return CUDA_ERROR_OUT_OF_MEMORY;
    readers->items = items;
    CUresult result = fence_create(&items[readers->capacity].finished);
    if (result == CUDA_SUCCESS)
        readers->capacity++;
    return result;
}

CUresult readers_add(struct readers *readers, CUstream stream)
{
    for (size_t i = 0; i < readers->count; i++)
        if (readers->items[i].stream == stream)
            return CUDA_SUCCESS;
    CUresult result = readers->count < readers->capacity ? CUDA_SUCCESS : grow(readers);
    if (result == CUDA_SUCCESS)
        readers->items[readers->count++].stream = stream;
    return result;
}

CUresult readers_finish(struct readers *readers)
{
    /* One bad stream must not leave the others unmarked: the slot is freed behind these marks. */
    CUresult failure = CUDA_SUCCESS;
    for (size_t i = 0; i < readers->count; i++) {
        CUresult result = fence_place(readers->items[i].finished, readers->items[i].stream);
        if (result != CUDA_SUCCESS)
            failure = result;
    }
    return failure;
}

CUresult readers_hand_back(struct readers *readers, CUstream stream)
{
    for (; readers->count > 0; readers->count--) {
        CUresult result = fence_wait(readers->items[readers->count - 1].finished, stream);
        if (result != CUDA_SUCCESS)
            return result;
    }
    return CUDA_SUCCESS;
}

void readers_free(struct readers *readers)
{
    for (size_t i = 0; i < readers->capacity; i++)
        fence_destroy(readers->items[i].finished);
    free(readers->items);
}
