"""A run's model, and those that it goes on with when that one is out of quota, overloaded or down."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from blitz.v1.types_pb2 import Run
from blitzd.core.model import Model


@dataclass(frozen=True)
class ModelChain:
    run: Run
    """Its `model` follows each logged switch, so a switch holds across a restart."""
    models: Sequence[Model]
    _back_at: dict[str, float] = field(default_factory=dict)
    """The name of a model that has failed -> when it is worth another try."""

    @property
    def current(self) -> Model:
        return next((model for model in self.models if model.info.name == self.run.model), self.models[0])

    def in_place_of(self, model: Model) -> Model:
        """A summary or a review that was meant for the run's model follows it to its fallback."""
        return self.current if model in self.models else model

    def has_untried(self, model: Model) -> bool:
        """Whether a model that has not failed yet could take over from this one."""
        return any(other.info.name not in self._back_at for other in self._others(model))

    def rest(self, model: Model, seconds: float) -> tuple[Model, float] | None:
        """Note that a model is out for so long. Returns another that is ready sooner, and the wait for it."""
        self._back_at[model.info.name] = time.time() + seconds
        best = min(self._others(model), key=self._wait_for, default=None)
        if best is None or (wait := self._wait_for(best)) >= seconds:
            return None
        return best, wait

    def _others(self, model: Model) -> list[Model]:
        """Those that have never failed come first."""
        others = [other for other in self.models if other is not model] if model in self.models else []
        return sorted(others, key=lambda other: other.info.name in self._back_at)

    def _wait_for(self, model: Model) -> float:
        return max(self._back_at.get(model.info.name, 0) - time.time(), 0)
