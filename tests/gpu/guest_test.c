/* A sampler is a guest in the trainer's process, and disturbs none of its CUDA state. */
#include "tests/gpu/numbered.h"
#include "tests/gpu/trainer.h"

static void assert_thread_has(CUcontext context)
{
    CUcontext current;
    assert_cuda(cuCtxGetCurrent, &current);
    assert_ptr_equal(current, context);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_cuda(cuThreadExchangeStreamCaptureMode, &mode);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void assert_each_call_leaves(CUcontext context)
{
    replayd_sampler *sampler = numbered_sampler("cuda:1");
    assert_thread_has(context);
    replayd_batch *batch = next_batch(sampler, NULL);
    assert_thread_has(context);
    assert_int_equal(replayd_batch_device(batch), 1);
    assert_ok(replayd_batch_share(batch, CU_STREAM_PER_THREAD, &test_error));
    assert_thread_has(context);
    replayd_batch_release(batch, NULL);
    assert_thread_has(context);
    replayd_sampler_close(sampler);
    assert_thread_has(context);
}

TEST(a_thread_with_no_context_is_left_with_none)
{
    assert_each_call_leaves(NULL);
}

TEST(a_thread_keeps_the_context_of_another_gpu)
{
    assert_each_call_leaves(trainer_start(0));
    trainer_stop(0);
}

static CUstream begin_capture(void)
{
    CUstream stream = stream_create();
    assert_cuda(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return stream;
}

static void assert_capture_succeeds(CUstream stream)
{
    CUgraph graph;
    assert_cuda(cuStreamEndCapture, stream, &graph);
    assert_cuda(cuStreamDestroy_v2, stream);
}

TEST(a_graph_capture_survives_a_samplers_whole_life)
{
    trainer_start(0);
    CUstream stream = stream_create(), capturing = begin_capture();
    replayd_sampler *sampler = numbered_sampler("cuda:0");
    for (int i = 0; i < 10; i++)
        replayd_batch_release(next_batch(sampler, stream), stream);
    replayd_sampler_close(sampler);

    assert_capture_succeeds(capturing);
    assert_cuda(cuStreamDestroy_v2, stream);
    trainer_stop(0);
}

TEST(a_capturing_stream_is_refused_and_its_capture_survives)
{
    trainer_start(0);
    CUstream capturing = begin_capture();
    replayd_sampler *sampler = numbered_sampler("cuda:0");
    replayd_batch *batch = next_batch(sampler, NULL), *refused;
    assert_fails(replayd_batch_share(batch, capturing, &test_error), REPLAYD_DEVICE, "capturing");
    assert_fails(replayd_sampler_next(sampler, capturing, &refused, &test_error), REPLAYD_DEVICE,
                 "capturing");
    replayd_batch_release(batch, capturing);
    replayd_sampler_close(sampler);

    assert_capture_succeeds(capturing);
    trainer_stop(0);
}

TEST(a_release_on_another_gpus_stream_is_reported_by_the_next_call)
{
    trainer_start(1);
    CUstream foreign = stream_create();
    replayd_sampler *sampler = numbered_sampler("cuda:0");
    replayd_batch_release(next_batch(sampler, NULL), foreign);
    replayd_batch *batch;
    assert_fails(replayd_sampler_next(sampler, NULL, &batch, &test_error), REPLAYD_DEVICE,
                 "cannot release a batch");

    replayd_sampler_close(sampler);
    assert_cuda(cuStreamDestroy_v2, foreign);
    trainer_stop(1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_with_no_context_is_left_with_none),
        cmocka_unit_test(a_thread_keeps_the_context_of_another_gpu),
        cmocka_unit_test(a_graph_capture_survives_a_samplers_whole_life),
        cmocka_unit_test(a_capturing_stream_is_refused_and_its_capture_survives),
        cmocka_unit_test(a_release_on_another_gpus_stream_is_reported_by_the_next_call),
    };
    return cmocka_run_group_tests(tests, numbered_start, numbered_stop);
}
