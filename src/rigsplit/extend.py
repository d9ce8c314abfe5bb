"""What an installed module, rule, model API or sandbox builds on. These names are kept; their homes may move."""

from rigsplit.agent.modules.base import Module
from rigsplit.core.errors import ModelUnusable, Stop
from rigsplit.core.frozen import Frozen
from rigsplit.core.messages import Message, Reply, ToolCall, Usage
from rigsplit.core.score import Finding
from rigsplit.core.trace import Output
from rigsplit.models.base import Model
from rigsplit.sandbox import BACKENDS, Sandbox

__all__ = [
    "BACKENDS",
    "Finding",
    "Frozen",
    "Message",
    "Model",
    "ModelUnusable",
    "Module",
    "Output",
    "Reply",
    "Sandbox",
    "Stop",
    "ToolCall",
    "Usage",
]
