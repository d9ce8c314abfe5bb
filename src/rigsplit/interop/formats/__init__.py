"""The formats that can be imported. A new one is a file here and a line in FORMATS."""

from rigsplit.interop.formats import atif, chat, harbor, inspect, otel, tau_bench
from rigsplit.interop.formats.base import Format

# A record or a path goes to the first format that claims it.
FORMATS: list[type[Format]] = [
    tau_bench.TauBench,
    atif.Atif,
    otel.OpenTelemetry,
    chat.ChatLog,
    inspect.InspectLog,
    harbor.HarborJob,
]
