import json

import pytest

from tests.support.endpoint import call, say, script
from tests.support.project import commands, sh

NAMED = ["list_files", "read_file", "write_file", "move_file", "create_dir", "http_request"]
SERVER = """cat > /tmp/server.py <<'EOF'
import http.server, os
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        moved = self.path == "/old"
        self.send_response(302 if moved else 200 if self.path == "/new" else 404)
        self.send_header("Location" if moved else "Transfer-Encoding", "/new" if moved else "chunked")
        self.end_headers()
        self.wfile.write(b"2\\r\\nhi\\r\\n0\\r\\n\\r\\n")
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(201)
        self.send_header("Content-Type", self.headers["Content-Type"])
        self.end_headers()
        self.wfile.write(body)
server = http.server.HTTPServer(("127.0.0.1", 8000), Echo)
if not os.fork():
    server.serve_forever()
EOF
python3 /tmp/server.py >/dev/null 2>&1"""


def results(project, *calls, **keys):
    project.task(**{"tools": NAMED, "loop_limit": 0} | keys)
    _, trace = project.once(script(*calls, say("ok")), "bare")
    return [json.loads(made.shown) for _, made in trace.calls()]


def test_the_file_tools(project):
    name = "a/b/-$(x) 笔记.txt"
    shown = results(
        project,
        call("write_file", path=name, content="x"),
        call("create_dir", path="a/b"),
        call("create_dir", path="/workspace/a"),
        call("write_file", path=name, content="你好\r\n'"),
        call("move_file", src=name, dst="c/d.txt"),
        call("move_file", src=name, dst="a/d.txt"),
        call("list_files", path="a"),
        call("read_file", path="a/d.txt"),
        call("read_file", path="a"),
        call("read_file", path="a\0"),
    )
    assert [one["success"] for one in shown] == [
        False,
        True,
        True,
        True,
        False,
        True,
        True,
        True,
        False,
        False,
    ]
    assert all(list(one) == ["success", "data", "error"] for one in shown)
    assert "No such file or directory" in shown[0]["error"]
    assert [shown[6]["data"], shown[7]["data"]] == [["b/", "d.txt"], "你好\r\n'"]


def test_http_requests_are_made_from_inside(project):
    url = "http://localhost:8000/路径"
    posted, missing, refused, moved, injected = results(
        project,
        call("http_request", url=url, method="post", body={"名": 1}),
        call("http_request", url=url, method=None),
        call("http_request", url="http://127.0.0.1:8001/"),
        call("http_request", url="http://127.0.0.1:8000/old"),
        call("http_request", url=url, headers={"A": "b\r\nC: d"}),
        scripts={"setup.sh": SERVER},
    )
    assert posted["data"] == {
        "status": 201,
        "headers": {"content-type": "application/json"},
        "body": {"名": 1},
    }
    assert (missing["success"], missing["data"]["status"]) == (False, 404)
    assert "refused" in refused["error"] and "Invalid header" in injected["error"]
    assert moved["data"]["body"] == "hi"


def test_faults_come_at_the_same_calls_every_time(project):
    faults = [
        {
            "call": {"tool": "read_file", "args": {"path": "^a$"}},
            "after": 1,
            "times": 2,
            "error": "disk busy",
        },
        {"call": "list_files", "result": {"entries": "a"}},
    ]
    calls = [call("read_file", path="a")] * 4 + [call("list_files", path=".")] * 2
    first, second = (results(project, *calls, faults=faults, scripts={"a": "text"}) for _ in range(2))
    assert first == second
    assert [one["error"] or one["data"] for one in first] == [
        "text",
        "disk busy",
        "disk busy",
        "text",
        {"entries": "a"},
        ["a"],
    ]


@pytest.mark.parametrize(
    ("detail", "says", "hides"),
    [
        ("explicit", "does not exist", "failed"),
        ("realistic", "No such file", "does not exist"),
        ("vague", "failed", "No such"),
    ],
)
def test_error_detail_covers_the_shell_too(project, detail, says, hides):
    project.task(tools=["bash", "read_file"], error_detail=detail)
    _, trace = project.once(script(sh("cat a") + call("read_file", path="a"), say("ok")), "bare")
    for made in trace.steps[0].calls:
        assert says in made.shown and hides not in made.shown
        assert "No such file" in (made.result.error or made.result.data)


def test_secrets_reach_the_sandbox_but_not_the_database_and_keys_reach_neither(project, monkeypatch):
    monkeypatch.setenv("OPS_TOKEN", "ops-6f1c2a77b0")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real-3b9d8e1f55aa")
    project.task(check='echo "$OPS_TOKEN"; test ${#OPS_TOKEN} = 14', scripts={".env": "sk-real-3b9d8e1f55aa"})
    score, trace = project.once(
        commands("env", 'touch "$OPS_TOKEN"', "cat .env"), environment={"secrets": ["OPS_TOKEN"]}
    )
    assert score.passed and "OPS_TOKEN=[redacted]" in trace.steps[0].calls[0].shown
    assert "OPENAI_API_KEY" not in trace.steps[0].calls[0].shown
    stored = b"".join(path.read_bytes() for path in project.folder.glob("eval.db*"))
    assert b"ops-6f1c2a77b0" not in stored and b"sk-real" not in stored
