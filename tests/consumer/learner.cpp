// A learner in C++, which checks the windows of what examples/minimal_actor.c stored.
#include <replayd/replayd.h>

#include <iostream>
#include <memory>
#include <stdexcept>

namespace
{

template <typename Handle> using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

replayd_error error;

void check(replayd_status status)
{
    if (status != REPLAYD_OK)
        throw std::runtime_error(error.message);
}

template <typename Handle, typename Open, typename... Arguments>
Owned<Handle> own(void (*close)(Handle *), Open open, Arguments... arguments)
{
    Handle *handle = nullptr;
    check(open(arguments..., &handle, &error));
    return {handle, close};
}

void release(replayd_batch *batch)
{
    replayd_batch_release(batch, nullptr);
}

void learn()
{
    replayd_client_options client_options = REPLAYD_CLIENT_OPTIONS_INIT;
    auto client = own(replayd_client_close, replayd_client_open, &client_options);

    replayd_table_options table_options = REPLAYD_TABLE_OPTIONS_INIT;
    table_options.create = false;
    auto table = own(replayd_table_close, replayd_table_open, client.get(), "walk", &table_options);

    replayd_sampler_options options = REPLAYD_SAMPLER_OPTIONS_INIT;
    options.length = 10;
    auto sampler = own(replayd_sampler_close, replayd_sampler_open, table.get(), &options);
    auto batch = own(release, replayd_sampler_next, sampler.get(), nullptr);

    auto positions =
        static_cast<const int32_t *>(replayd_batch_field(batch.get(), "position")->data);
    for (int t = 0; t < options.length; t++)
        if (positions[t] != positions[0] + t)
            throw std::runtime_error("the window's steps are not consecutive");
}

} // namespace

int main()
{
    try {
        learn();
    } catch (const std::exception &failure) {
        std::cerr << failure.what() << '\n';
        return 1;
    }
    std::cerr << "sampled one window\n";
}
