"""TorchRL's buffers, with a storage and a sampler that lead to a table."""

from collections.abc import Callable
from typing import Any

import torch
import torchrl.data
from tensordict import TensorDictBase

from replayd._errors import InvalidError
from replayd._table import Table
from replayd._trainer_table import TrainerTable, split_options
from replayd.torchrl._sampler import TableSampler
from replayd.torchrl._storage import TableStorage

_UNSERVED = ("writer", "sample_unit", "consume_after_n_samples", "checkpointer")
_REDUCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "max": lambda values: values.amax(-1),
    "min": lambda values: values.amin(-1),
    "mean": lambda values: values.mean(-1),
    "median": lambda values: values.median(-1).values,
    "sum": lambda values: values.sum(-1),
}


class TensorDictReplayBuffer(torchrl.data.TensorDictReplayBuffer):  # type: ignore[misc]
    """Takes the arguments of TorchRL's, and `directory`, `ram_gb`, `endpoint` and `table`.

    Args:
        storage: An empty one, such as `LazyTensorStorage(max_size)`. Its size, `ndim` and device
            are used, and it is never filled.
        sampler: A `RandomSampler`, `PrioritizedSampler`, `SliceSampler` or
            `PrioritizedSliceSampler`, whose settings are used.
    """

    def __init__(self, *, storage: Any, sampler: Any = None, **options: Any) -> None:
        store_options, options = split_options(options)
        if names := [name for name in _UNSERVED if options.get(name) is not None]:
            raise InvalidError(f"{', '.join(names)}= cannot be served; leave that out")
        sampler = TableSampler(self._maybe_make_sampler(sampler))
        storage = self._maybe_make_storage(storage, compilable=False)
        store = TrainerTable("torchrl", storage.max_size, store_options, sampler.alpha)
        options["collate_fn"] = options.get("collate_fn") or _as_it_is
        storage = TableStorage(storage, store, sampler.boundaries)
        super().__init__(storage=storage, sampler=sampler, **options)

    @property
    def table(self) -> Table:
        """For its `stats()`."""
        store: TrainerTable = self.storage.store
        return store.table

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Gives each step of a sample the priority that it has under `priority_key`, if any."""
        priority = data.get(self.priority_key, None)
        if self.sampler.alpha is None or priority is None:
            return
        steps = data.shape[0] if data.ndim else 1
        index = data.get("index").reshape(steps, -1)[:, : self.storage.ndim]
        reduce = _REDUCTIONS[self.sampler.reduction]
        self.update_priority(index, reduce(priority.reshape(steps, -1).to(torch.float64)))

    def shutdown(self, timeout: float | None = None) -> None:
        """Also flushes, and stops an embedded server. Exiting does so too."""
        try:
            super().shutdown(timeout)
        finally:
            self.storage.store.close()


class TensorDictPrioritizedReplayBuffer(TensorDictReplayBuffer):
    """The same, with the settings of a `PrioritizedSampler` as its own arguments."""

    def __init__(
        self,
        *,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        reduction: str = "max",
        **options: Any,
    ) -> None:
        sampler = torchrl.data.PrioritizedSampler(1, alpha, beta, eps, reduction=reduction)
        super().__init__(sampler=sampler, **options)


def _as_it_is(data: TensorDictBase) -> TensorDictBase:
    return data
