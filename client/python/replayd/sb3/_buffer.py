"""SB3's contract: what `add` is given, what `sample` returns, and what a pickle holds."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common import buffers, type_aliases

from replayd import _arguments
from replayd._errors import InvalidError
from replayd._table import Table
from replayd._trainer_table import StoreOptions, TrainerTable
from replayd.sb3._frames import Frames, Parts, detect_count, stored_count
from replayd.sb3._rows import RowWriter, step_flag


class ReplayBuffer(buffers.ReplayBuffer):  # type: ignore[misc]
    """Stands in for SB3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    The keywords come from the model's `replay_buffer_kwargs`.

    Args:
        optimize_memory_usage: Has no effect, since each observation is always stored once.
        n_steps, gamma: For n-step returns. SB3 does not hand its own to a custom buffer.
        frame_stack: The frames along an observation's first axis, or `{key: frames}` for a Dict.
            By default, images from `VecFrameStack` are recognised.
        store: `directory`, `ram_gb`, `endpoint` and `table`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        frame_stack: int | Mapping[str, int] | None = None,
        **store: Unpack[StoreOptions],
    ) -> None:
        self._store = TrainerTable("sb3", buffer_size, store)
        # Skips the parent's, which allocates the arrays.
        size = max(self._store.capacity // n_envs, 1)
        buffers.BaseBuffer.__init__(self, size, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = _arguments.whole("n_steps", n_steps)
        if self.n_steps < 1:
            raise InvalidError("n_steps must be at least 1, not 0")
        self.gamma = _arguments.fraction("gamma", gamma)
        # With optimize_memory_usage, `learn` marks a reset here. We see it in the observations.
        self.dones: dict[int, bool] = {}

        self._shapes: dict[str, tuple[int, ...]] = self._by_field(self.obs_shape)
        self._dtypes = {
            name: part.dtype for name, part in self._by_field(observation_space).items()
        }
        self._given_counts = None if frame_stack is None else self._counts(frame_stack)
        self._frames: Frames | None = None
        self._rows: RowWriter | None = None

    @property
    def table(self) -> Table:
        """For its `stats()`."""
        return self._store.table

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: NDArray[Any],
        reward: NDArray[Any],
        done: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        observation, reached = self._copy(obs), self._copy(next_obs)
        if self._rows is None:
            frames = self._stored_frames() or self._new_frames(observation, reached)
            self._rows = RowWriter(self._store, frames, self.n_envs, self.n_steps)
        terminated = done = np.asarray(done, bool).reshape(self.n_envs)
        if self.handle_timeout_termination:
            timeouts = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
            terminated, done = done & ~timeouts, done | timeouts
        action = np.asarray(action, self._maybe_cast_dtype(self.action_space.dtype))
        step = {
            "action": action.reshape(self.n_envs, self.action_dim),
            "reward": np.asarray(reward, np.float32).reshape(self.n_envs),
            "terminated": terminated,
        }
        self._rows.add(observation, reached, step, done)
        laps, self.pos = divmod(self._written(), self.buffer_size)
        self.full = laps > 0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        frames = self._stored_frames()
        if frames is None or len(self._store) == 0:
            raise InvalidError("the buffer is empty; add a transition before sampling")
        length = frames.depth + self.n_steps
        if self._rows is not None and not self._store.can_draw(length):
            self._rows.end_episodes()  # no step has all its successors yet
            self._store.refresh()
        windows = self._store.draw(batch_size, length, _seed)

        step = {name: array[:, frames.depth :] for name, array in windows.items()}
        steps = step[step_flag(self.n_steps)].sum(axis=1)
        rewards = self._normalize_reward(step["reward"], env) * step[step_flag(self.n_steps)]
        powers = self.gamma ** np.arange(self.n_steps + 1, dtype=np.float32)
        is_dict = isinstance(self.observation_space, spaces.Dict)
        kind = type_aliases.DictReplayBufferSamples if is_dict else type_aliases.ReplayBufferSamples
        return kind(
            observations=self._tensors(frames.gather(windows, np.zeros_like(steps)), env),
            actions=self.to_torch(step["action"][:, 0]),
            next_observations=self._tensors(frames.gather(windows, steps), env),
            dones=self.to_torch(step["terminated"].any(axis=1, keepdims=True).astype(np.float32)),
            rewards=self.to_torch((rewards * powers[:-1]).sum(axis=1, keepdims=True)),
            discounts=self.to_torch(powers[steps, None]) if self.n_steps > 1 else None,
        )

    def size(self) -> int:
        """The transitions of each environment, as SB3 counts them."""
        self._stored_frames()
        return int(len(self._store) // self.n_envs)

    def reset(self) -> None:
        """Empties the table."""
        if self._rows is not None:
            self._rows.end_episodes()
        self._store.clear()
        super().reset()

    def close(self) -> None:
        """Flushes, and stops an embedded server. Dropping the buffer, or exiting, does so too."""
        self._store.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": None}

    def _written(self) -> int:
        return int((self._store.found + self._store.added) // self.n_envs)

    def _by_field(self, value: Any) -> dict[str, Any]:
        if isinstance(self.observation_space, spaces.Dict):
            return {f"observation/{key}": value[key] for key in self.observation_space}
        return {"observation": value}

    def _copy(self, observation: Any) -> Parts:
        return {
            name: np.array(part, self._dtypes[name], order="C").reshape(
                self.n_envs, *self._shapes[name]
            )
            for name, part in self._by_field(observation).items()
        }

    def _tensors(self, parts: Parts, env: Any) -> Any:
        if not isinstance(self.observation_space, spaces.Dict):
            return self.to_torch(self._normalize_obs(parts["observation"], env), copy=False)
        by_key = dict(zip(self.observation_space, (parts[n] for n in self._shapes), strict=True))
        normalized = self._normalize_obs(by_key, env)
        return {key: self.to_torch(part, copy=False) for key, part in normalized.items()}

    def _counts(self, frame_stack: int | Mapping[str, int]) -> dict[str, int]:
        if not isinstance(frame_stack, Mapping):
            return dict.fromkeys(self._shapes, _arguments.whole("frame_stack", frame_stack))
        counts = dict.fromkeys(self._shapes, 1)
        for key, count in frame_stack.items():
            if f"observation/{key}" not in counts:
                raise InvalidError(f"frame_stack names {key!r}, which the observation lacks")
            counts[f"observation/{key}"] = _arguments.whole("frame_stack", count)
        return counts

    def _new_frames(self, first: Parts, reached: Parts) -> Frames:
        detected = {name: detect_count(first[name], reached[name]) for name in first}
        return self._use(self._given_counts or detected)

    def _stored_frames(self) -> Frames | None:
        """Those of the table, which an earlier run may have made. None until it has a step."""
        if self._frames is None and (fields := self.table.fields):
            if missing := {*self._shapes, step_flag(self.n_steps)} - fields.keys():
                raise InvalidError(
                    f'table "{self.table.name}" lacks {sorted(missing)}: it was written with other '
                    "observations or another n_steps; give this buffer another directory= or table="
                )
            stored = {
                name: stored_count(self._shapes[name], fields[name][1]) for name in self._shapes
            }
            self._use(self._given_counts or stored)
        return self._frames

    def _use(self, counts: Mapping[str, int]) -> Frames:
        self._frames = Frames(self._shapes, counts)
        self._store.extra_rows = self._frames.depth + self.n_steps - 1
        return self._frames


def _seed() -> int:
    """From NumPy's global generator, which SB3 seeds and its own buffers draw from."""
    return int(np.random.randint(2**63))
