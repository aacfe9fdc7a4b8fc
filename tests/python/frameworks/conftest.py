from contextlib import ExitStack

import local_ray


def pytest_configure(config):
    # Not a fixture, since Ray reads some of its settings as the tests import it.
    stack = ExitStack()
    stack.enter_context(local_ray.isolated())
    config.add_cleanup(stack.close)
