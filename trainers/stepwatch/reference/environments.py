"""Two Gymnasium environments that can be learned in seconds, and a way to play them.

Both end only by a time limit, so a value function must bootstrap from the last state of an episode.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from numpy.typing import NDArray
from torch import Tensor

Vector = NDArray[np.float32]
Outcome = tuple[Vector, float, bool, bool, dict[str, Any]]

EPISODE_LENGTH = 16


class Market(gymnasium.Env[Vector, np.int64]):
    """Hold a position in an asset whose next move is partly foretold by two signals. Trades and risk cost.

    The observation is the signals and the position held; the action picks the next position.
    """

    POSITIONS = (-3.0, -1.0, 0.0, 1.0, 3.0)  # the outer two are leveraged
    FEATURES = 3
    MAX_ABS_REWARD = 1.0

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-3, 3, (self.FEATURES,))
        self.action_space = spaces.Discrete(len(self.POSITIONS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._elapsed = 0.0, 0
        return self._next_signals(), {}

    def step(self, action: np.int64) -> Outcome:
        position = self.POSITIONS[action]
        move = 0.5 * self._trend - 0.1 * self._premium + self.np_random.uniform(-0.2, 0.2)
        profit = position * move - 0.03 * abs(position - self._position) - 0.11 * position**2
        reward = max(-self.MAX_ABS_REWARD, min(profit, self.MAX_ABS_REWARD))
        self._position = position
        self._elapsed += 1
        return self._next_signals(), reward, False, self._elapsed >= EPISODE_LENGTH, {}

    def _next_signals(self) -> Vector:
        self._trend, self._premium = self.np_random.uniform(-1, 1, 2).tolist()
        return np.array([self._trend, self._premium, self._position], np.float32)


class Homing(gymnasium.Env[Vector, Vector]):
    """Steer a point in a square to the centre. The action is its velocity; the reward, its nearness."""

    FEATURES = 2
    CONTROLS = 2

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-1, 1, (self.FEATURES,))
        self.action_space = spaces.Box(-1, 1, (self.CONTROLS,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        self._point: Vector = self.np_random.uniform(-1, 1, self.FEATURES).astype(np.float32)
        self._elapsed = 0
        return self._point, {}

    def step(self, action: Vector) -> Outcome:
        self._point = (self._point + 0.2 * action.clip(-1, 1)).clip(-1, 1).astype(np.float32)
        self._elapsed += 1
        return self._point, 1 - float(np.hypot(*self._point)), False, self._elapsed >= EPISODE_LENGTH, {}


class Transitions(NamedTuple):
    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor

    def flatten(self) -> "Transitions":
        """From [time, episode, ...] to [transition, ...]."""
        return Transitions(*(column.flatten(0, 1) for column in self))

    def sample(self, count: int) -> "Transitions":
        rows = torch.randint(len(self.rewards), (count,), device=self.rewards.device)
        return Transitions(*(column[rows] for column in self))


class Arena:
    """Copies of an environment, played side by side."""

    def __init__(
        self, make: Callable[[], gymnasium.Env[Any, Any]], copies: int, seed: int, device: str
    ) -> None:
        self._envs = SyncVectorEnv([make] * copies)
        self._envs.reset(seed=np.random.SeedSequence(seed).generate_state(copies).tolist())
        self._device = device

    @torch.no_grad()
    def play(self, act: Callable[[Tensor], Tensor]) -> Transitions:
        """One episode in each copy: [time, episode, ...]."""
        state = self._tensor(self._envs.reset()[0])
        steps = []
        for _ in range(EPISODE_LENGTH):
            action = act(state)
            observation, reward, *_ = self._envs.step(action.cpu().numpy())
            steps.append(Transitions(state, action, self._tensor(reward), self._tensor(observation)))
            state = steps[-1].next_states
        return Transitions(*map(torch.stack, zip(*steps, strict=True)))

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)
