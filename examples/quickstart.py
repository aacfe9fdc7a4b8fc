import numpy as np

import replayd

with replayd.Server(ram_gb=1) as server, replayd.connect(server.endpoint) as client:
    table = client.table("train", capacity=1_000_000)

    with table.writer() as writer:  # the actor
        for _ in range(10):
            for t in range(200):
                image = np.full((64, 64, 3), t, np.uint8)
                writer.append({"image": image, "action": t % 4, "reward": 1.0})
            writer.end_episode("truncated")

    batch = next(table.windows(batch_size=16, length=65))  # the learner
    print(batch["image"].shape, batch.is_first.shape)  # or batch.torch(), batch.jax()
    print(f"{len(table)} steps at {table.stats()['items_per_gb']:,.0f} items/GB")
