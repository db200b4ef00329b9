"""A stand-in for the Weights & Biases service on 127.0.0.1, against which the real client runs online.

It answers the requests that wandb 0.32 makes. The rules for a run's state are those of W&B's manual.
"""

import contextlib
import dataclasses
import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

API_KEY = "0" * 40
ENTITY = "someone"
HISTORY = "wandb-history.jsonl"
SUMMARY = "wandb-summary.json"


@dataclasses.dataclass
class ServedRun:
    """What the service holds of one run."""

    id: str
    project: str
    state: str = "running"
    options: dict = dataclasses.field(default_factory=dict)  # such as groupName, displayName and sweep
    stored_config: dict = dataclasses.field(default_factory=dict)
    lines: dict = dataclasses.field(default_factory=dict)  # of each streamed file, by their offset
    summary: dict = dataclasses.field(default_factory=dict)
    artifacts: list = dataclasses.field(default_factory=list)  # those that were committed

    @property
    def config(self):
        return {name: entry["value"] for name, entry in self.stored_config.items()}

    @property
    def history(self):
        """The rows that charts show: one whose `_step` does not rise is dropped."""
        rows = []
        for _, line in sorted(self.lines.get(HISTORY, {}).items()):
            row = json.loads(line)
            if not rows or row["_step"] > rows[-1]["_step"]:
                rows.append(row)
        return rows

    def line_count(self, name):
        return max(self.lines.get(name, {}), default=-1) + 1

    def take(self, message):
        """Apply one request of the file stream."""
        for name, chunk in message.get("files", {}).items():
            if name == SUMMARY:
                self.summary = json.loads(chunk["content"][-1])
                continue
            held = self.lines.setdefault(name, {})
            held.update(enumerate(chunk["content"], start=chunk["offset"]))
        if message.get("preempting"):
            self.state = "preempting"
        if not message.get("complete"):
            return
        if not message.get("exitcode"):
            self.state = "finished"
        elif self.state == "preempting":
            self.state = "preempted"
        else:
            self.state = "failed"

    def described(self):
        tail = [json.dumps(row) for row in self.history[-1:]]
        return {
            "id": self.id,
            "name": self.id,
            "displayName": self.options.get("displayName", self.id),
            "sweepName": self.options.get("sweep"),
            "project": {"id": self.project, "name": self.project, "entity": {"id": ENTITY, "name": ENTITY}},
            "config": json.dumps(self.stored_config),
            "wandbConfig": json.dumps(self.config.get("_wandb", {})),
            "summaryMetrics": json.dumps(self.summary),
            "historyLineCount": self.line_count(HISTORY),
            "eventsLineCount": self.line_count("wandb-events.jsonl"),
            "logLineCount": self.line_count("output.log"),
            "historyTail": json.dumps(tail),
            "eventsTail": "[]",
            "tags": [],
        }


class WandbServer(ThreadingHTTPServer):
    """`outage` is None, "drops" (each connection is closed unanswered) or "hangs" (none is ever answered)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.uploads = {}
        self.outage = None
        self.unanswered = 0
        self.accepts_key = True
        self.closing = threading.Event()
        self.lock = threading.Lock()
        self._artifacts = []

    @property
    def run(self):
        """The only run."""
        (run,) = self.runs.values()
        return run

    def variables(self, home: Path):
        """The environment of a client that talks to this server alone, and keeps its own files in `home`."""
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_MODE": "online",
            "WANDB_API_KEY": API_KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB__DISABLE_STATS": "true",
            "WANDB__DISABLE_META": "true",
            "WANDB__DISABLE_MACHINE_INFO": "true",
            "WANDB__SAVE_REQUIREMENTS": "false",
            "WANDB__FILE_STREAM_TRANSMIT_INTERVAL": "1",  # the least that it takes
            "WANDB_CONFIG_DIR": str(home),
            "WANDB_DATA_DIR": str(home),
            "WANDB_CACHE_DIR": str(home),
            "NETRC": str(home / "netrc"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def handle_error(self, request, client_address):
        """A client that is killed breaks its connections."""

    def answer(self, operation, given):
        """The data of a GraphQL operation. What it does not know, it has none of."""
        match operation:
            case "Viewer":
                viewer = {"id": ENTITY, "entity": ENTITY, "username": ENTITY, "flags": "{}", "teams": {"edges": []}}
                return {"viewer": viewer}
            case "ServerFeaturesQuery":
                return {"serverInfo": {"features": []}}
            case "RunResumeStatus":
                run = self.runs.get(given["name"])
                return {"model": {"bucket": run and run.described()}}
            case "UpsertBucket":
                return {"upsertBucket": {"bucket": self._upsert(given).described()}}
            case "CreateRunFiles":
                run = given["run"]
                files = [{"name": name, "uploadUrl": f"{self.url}/upload/{run}/{name}"} for name in given["files"]]
                return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                self._artifacts.append(given["input"])
                artifact = {"id": str(len(self._artifacts) - 1), "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                file = {"id": "manifest", "uploadUrl": f"{self.url}/upload/manifest", "uploadHeaders": []}
                return {operation[0].lower() + operation[1:]: {"artifactManifest": {"id": "manifest", "file": file}}}
            case "CreateArtifactFiles":
                edges = [{"node": self._artifact_file(file)} for file in given["input"]["artifactFiles"]]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                artifact = self._artifacts[int(given["artifactID"])]
                self.runs[artifact["runName"]].artifacts.append(artifact)
                return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": artifact["digest"]}}}
        return {"project": None}

    def _upsert(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, ServedRun(name, given.get("project")))
        if run.state != "preempting":
            run.state = "running"
        if given.get("config"):
            run.stored_config = json.loads(given["config"])
        run.options.update({name: value for name, value in given.items() if value and name != "config"})
        return run

    def _artifact_file(self, file):
        url = f"{self.url}/upload/artifact/{file['name']}"
        return {"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": file["artifactID"]}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._body()
        if self._is_out():
            return
        if not self.server.accepts_key:
            self._reply({"errors": [{"message": "user is not logged in"}]}, status=401)
            return
        with self.server.lock:
            reply = self._posted(json.loads(body))
        self._reply(reply)

    def do_PUT(self):
        body = self._body()
        if self._is_out():
            return
        self.server.uploads[self.path.removeprefix("/upload/")] = body
        self._reply({})

    def log_message(self, *_):
        pass

    def _posted(self, message):
        if self.path.endswith("/file_stream"):
            self.server.runs[self.path.split("/")[-2]].take(message)
            return {"exitcode": None, "limits": {}}
        operation = re.search(r"(?:query|mutation) (\w+)", message["query"])[1]
        return {"data": self.server.answer(operation, message.get("variables") or {})}

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            return gzip.decompress(body)
        return body

    def _is_out(self):
        outage = self.server.outage
        if outage is None:
            return False
        self.server.unanswered += 1
        if outage == "hangs":
            self.server.closing.wait()
        return True

    def _reply(self, data, status=200):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def serving():
    """A running server."""
    with WandbServer() as server:
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05})
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
