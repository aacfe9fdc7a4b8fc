"""Two actor processes record CartPole while the main process samples from the same table."""

import itertools
import multiprocessing

import gymnasium

import replayd
from replayd.gymnasium import RecordVectorEpisodes


def act(table: replayd.Table, seed: int) -> None:
    envs = RecordVectorEpisodes(gymnasium.make_vec("CartPole-v1", num_envs=8), table)
    envs.reset(seed=seed)
    for _ in range(500):
        envs.step(envs.action_space.sample())
    envs.close()


def main() -> None:
    with replayd.Server(ram_gb=1) as server, replayd.connect(server.endpoint) as client:
        table = client.table("cartpole", capacity=100_000)
        actors = [multiprocessing.Process(target=act, args=(table, seed)) for seed in (0, 100)]
        for actor in actors:
            actor.start()

        # A window of two rows is a transition, and never crosses a reset.
        falls = 0
        for batch in itertools.islice(table.windows(batch_size=256, length=2), 100):
            falls += batch.is_terminal[:, 1].sum()
        print(f"{falls / (100 * 256):.1%} of the sampled transitions end in a fall")

        for actor in actors:
            actor.join()
        print(f"{len(table)} steps in {table.stats()['episodes']} episodes")


if __name__ == "__main__":
    main()
