"""A mock of YARN's ResourceManager, for the faults that a real one cannot be made to have."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

HANG_UP, SAY_NOTHING = "hang up", "say nothing"


class ResourceManager(ThreadingHTTPServer):
    """Its applications wait for room, as if they had for an hour, until a test says otherwise."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.applications = {}
        self.calls = []
        self.faults = {}
        """By call, or "*": what is sent in place of the answer, as (status, body, headers)."""
        self.is_closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def close(self):
        self.is_closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, call, body, query):
        match call.replace("/", " ").split():
            case ["POST", "apps", "new-application"]:
                return 200, {"application-id": f"application_1_{len(self.calls):04}"}
            case ["POST", "apps"]:
                self.applications[body["application-id"]] = {
                    "id": body["application-id"],
                    "name": body["application-name"],
                    "applicationTags": ",".join(body["application-tags"]["tag"]),
                    "state": "ACCEPTED",
                    "elapsedTime": 3_600_000,
                }
                return 202, ""
            case ["GET", "apps"]:
                live = [one for one in self.applications.values() if one["state"] != "KILLED"]
                for name, field in {"user": "user", "applicationTypes": "applicationType"}.items():
                    if name in query:
                        live = [one for one in live if one.get(field) == query[name]]
                return 200, {"apps": {"app": live}}
            case ["GET", "apps", name] if name in self.applications:
                return 200, {"app": self.applications[name]}
            case ["PUT", "apps", name, "state"]:
                self.applications[name]["state"] = "KILLED"
                return 202, {"state": "ACCEPTED"}
        return 404, {"RemoteException": {"message": f"{call} not found"}}


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        server = self.server
        call = f"{self.command} {urlsplit(self.path).path.removeprefix('/ws/v1/cluster/')}"
        server.calls.append(call)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = server.answer(
            call, json.loads(sent or "null"), dict(parse_qsl(urlsplit(self.path).query))
        )
        answer = server.faults.get(call) or server.faults.get("*") or answer
        if answer == SAY_NOTHING:
            server.is_closing.wait()
        elif answer != HANG_UP:
            self._send(*answer)

    def _send(self, status, body, headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_PUT = _handle
