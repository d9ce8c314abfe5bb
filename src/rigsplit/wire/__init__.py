"""How each model API writes its requests and replies. The client, the proxy and the importer share it.

Start at `codec.py`. No code outside this package asks which API it deals with.
"""

from rigsplit.core.messages import Json
from rigsplit.wire.anthropic import Anthropic
from rigsplit.wire.chat import Chat
from rigsplit.wire.codec import Codec
from rigsplit.wire.responses import Responses

CODECS: dict[str, Codec] = {codec.name: codec for codec in (Chat(), Responses(), Anthropic())}


def reply_message(response: Json) -> Json | None:
    """Return the reply in a logged response of any API, as one message. Return None if it holds none."""
    codec = next((one for one in CODECS.values() if isinstance(response.get(one.reply_key), list)), None)
    return codec.reply_message(response) if codec and response[codec.reply_key] else None
