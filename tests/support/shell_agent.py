"""A small outside agent with one tool, a shell."""

_SOURCE = """import json, os, subprocess, urllib.request
shape = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "description": "A shell.", "parameters": shape}}]
messages = [{"role": "user", "content": "Go."}]
while len(messages) == 1 or messages[-1]["role"] == "tool":
    body = json.dumps({"model": "any", "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or ():
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output + AFTER_OUTPUT})
"""


def shell_agent(after_output=""):
    """Return its source. It adds `after_output` to what each command prints."""
    return _SOURCE.replace("AFTER_OUTPUT", repr(after_output))
