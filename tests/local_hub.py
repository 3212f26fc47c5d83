"""A Hub on a local port, which serves folders as repositories and records what it sends."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "1" * 40


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}  # by name: a folder
        self.failures = {}  # by a part of the path: (status, error code)
        self.sent = {}  # by "repository/file": bytes
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *unused):
        pass

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        for part, (status, code) in self.server.failures.items():
            if part in path:
                return self._answer(status, headers={"X-Error-Code": code})
        asked = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|tree|revision)/\w+/?(.*))?", path
        )
        folder = asked and self.server.repositories.get(asked[1])
        if not folder:
            return self._answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if asked[2] == "resolve":
            return self._file(folder / asked[3], f"{asked[1]}/{asked[3]}")
        files = [file for file in folder.rglob("*") if file.is_file()]
        tree = [
            {
                "type": "file",
                "path": str(f.relative_to(folder)),
                "size": f.stat().st_size,
                "oid": "0",
            }
            for f in files
        ]
        info = {"id": asked[1], "sha": COMMIT, "siblings": [{"rfilename": f["path"]} for f in tree]}
        about = tree if asked[2] == "tree" else info
        return self._answer(200, json.dumps(about).encode())

    do_HEAD = do_GET

    def _file(self, file, name):
        headers = {"X-Repo-Commit": COMMIT}
        if not file.is_file():
            return self._answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        data, status = file.read_bytes(), 200
        headers["ETag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            data, status = data[int(part[1]) : int(part[2]) + 1], 206
        if self.command == "GET":
            self.server.sent[name] = self.server.sent.get(name, 0) + len(data)
        return self._answer(status, data, headers)

    def _answer(self, status, data=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)
