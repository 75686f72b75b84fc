"""Neal's trick for any world: memory that the learner writes with its actions."""

from collections.abc import Sequence
from typing import Annotated, Any

import jax.numpy as jnp
from jax import Array

from batchq.api.chance import Chance
from batchq.api.fields import Range
from batchq.api.world import Step, World
from batchq.step.checked import CheckedWorld


class WithMemory(World):
    """Any world, and some bits that the learner sees and may flip.

    States:  the world's own + its n_states * the bits, which are 0 at the start of each episode.
    Actions: the world's own + its n_actions * the bits to flip.
    """

    world: World
    bits: Annotated[int, Range(1, 8)] = 1

    @property
    def n_states(self) -> int:
        return self.world.n_states << self.bits

    @property
    def n_actions(self) -> int:
        return self.world.n_actions << self.bits

    @property
    def max_episode_steps(self) -> int | None:  # type: ignore[override]
        return self.world.max_episode_steps

    @property
    def has_masks(self) -> bool:
        return self.world.has_masks

    @property
    def has_own_restart(self) -> bool:
        return self.world.has_own_restart

    @property
    def has_memory(self) -> bool:
        return self.bits == 1

    @property
    def state_labels(self) -> Sequence[str]:
        return self._labels(self.world.state_labels, "+bits ")

    @property
    def action_labels(self) -> Sequence[str]:
        return self._labels(self.world.action_labels, "+flip ")

    def _labels(self, own: Sequence[str], word: str) -> list[str]:
        return [f"{label}{word}{bits:b}" if bits else label for bits in range(1 << self.bits) for label in own]

    def start(self, chance: Chance) -> tuple[Any, int]:
        return self.world.start(chance), 0

    def restart(self, state: tuple[Any, Array], chance: Chance) -> tuple[Any, int]:
        return self.world.restart(state[0], chance), 0

    def observe(self, state: tuple[Any, Array]) -> Array:
        seen, size = CheckedWorld(self.world).observe(state[0]), self.world.n_states
        return jnp.where((seen >= 0) & (seen < size), seen + size * state[1], -1)  # a bad state must not look good

    def allowed(self, state: tuple[Any, Array]) -> Array:
        return jnp.tile(jnp.asarray(self.world.allowed(state[0])), 1 << self.bits)

    def allowed_by_state(self) -> Any:
        own = self.world.allowed_by_state()
        return None if own is None else jnp.tile(own, (1 << self.bits, 1 << self.bits))

    def step(self, state: tuple[Any, Array], action: Array, chance: Chance) -> Step:
        flips, action = divmod(action, self.world.n_actions)
        step = CheckedWorld(self.world).step(state[0], action, chance)
        return step._replace(state=(step.state, state[1] ^ flips))
