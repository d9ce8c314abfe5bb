"""What every model API offers. An adapter moves messages, and knows nothing of the scaffold."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rigsplit.core.experiment import ModelSpec
from rigsplit.core.messages import Message, Reply, ToolSpec


class Model(ABC):
    """One instance serves every run of a model, so it holds nothing of any one conversation."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @property
    def priced(self) -> bool:
        """Whether replies will carry a cost."""
        return self.spec.price is not None

    @abstractmethod
    async def complete(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), seconds: float | None = None
    ) -> Reply:
        """One reply. No single request may take over `seconds`.

        Raises `Stop` (context_overflow, refusal, or provider_error once retries are used up) or
        `ModelUnusable`.
        """

    async def close(self) -> None:  # noqa: B027 (optional for subclasses)
        """Releases connections."""
