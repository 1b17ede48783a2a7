"""A Hugging Face hub on loopback, with one repository and faults on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "acme/tiny"
PAGE = 3


def entry(path, data):
    listed = {"type": "file", "path": path, "size": len(data)}
    listed["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if path.endswith((".safetensors", ".gguf")):
        sha256 = hashlib.sha256(data).hexdigest()
        listed["lfs"] = {"oid": sha256, "size": len(data), "pointerSize": 130}
    return listed


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append((self.command, path, self.headers))
        api = f"/api/models/{REPO}"
        if path.startswith("/storage/"):
            self.send_file(path.removeprefix("/storage/"))
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, b"no", {"X-Error-Message": "Access is restricted"})
        elif path.startswith(f"{api}/tree/"):
            self.send_listing(int(parse_qs(url.query).get("cursor", [0])[0]))
        elif path == api or path.startswith(f"{api}/revision/"):
            self.reply(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())
        elif path.startswith(f"/{REPO}/resolve/"):
            self.resolve(path.split("/", 5)[5])
        else:
            self.reply(404)

    do_HEAD = do_GET

    def send_listing(self, start):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40}]
        entries += [entry(*file) for file in hub.files.items()]
        more = f"{hub.link_url}{urlsplit(self.path).path}?recursive=true&cursor={start + PAGE}"
        link = {"Link": f'<{more}>; rel="next"'} if start + PAGE < len(entries) else {}
        self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), link)

    def resolve(self, name):
        hub = self.server.hub
        listed = entry(name, hub.files[name])
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{listed.get("lfs", listed)["oid"]}"'}
        if "lfs" in listed and self.command == "GET":
            self.reply(302, b"Found", {"Location": f"{hub.storage_url}/storage/{quote(name)}"})
        else:
            self.send_file(name, headers)

    def send_file(self, name, headers=()):
        hub = self.server.hub
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else None
        data = hub.files[name]
        data = {"corrupt": data[::-1], "long": data * 2}.get(fault, data)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "whole" else 0
        if isinstance(fault, int):
            self.reply(fault, b"an error page")
        elif start:
            span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            self.reply(206, data[start:], span, 1000 if fault == "cut" else None)
        else:
            self.reply(200, data, headers, 1000 if fault == "cut" else None)


class MockHub:
    """Large files redirect to a second server, as they do to the real hub's storage.

    `faults` gives, for a file, what happens to its next requests: an HTTP status, "cut" after
    1000 bytes, "corrupt", "long", or "whole" to ignore a range.
    """

    def __init__(self, files):
        self.files = files
        self.commit = "a" * 40
        self.token = None
        self.faults = {}
        self.requests = []
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        self.link_url = self.url

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self, name):
        """The Range header of each request for a large file's bytes."""
        return [h["Range"] for _, path, h in self.requests if path == f"/storage/{name}"]
