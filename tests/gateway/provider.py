"""A stand-in for a cloud: a TLS server on loopback that answers as a test tells it to."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "prompt_tokens_details": {"cached_tokens": 900},
}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usual_answer(reply):
    reply.stream(delta(content="From "), delta(content="the cloud"), delta("stop"))
    reply.stream({"choices": [], "usage": USAGE}, "[DONE]")
    reply.end()


class Reply(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    streaming = False

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(self)
        self.server.answer(self)

    def log_message(self, *_):
        pass

    def plain(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, *events):
        if not self.streaming:
            self.streaming = True
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
        for event in events:
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def end(self):
        self.wfile.write(b"0\r\n\r\n")

    def wait_for_hang_up(self):
        try:
            self.rfile.read()
        finally:
            self.server.hung_up.set()


class Provider(ThreadingHTTPServer):
    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), Reply)
        self.reset()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.sni_callback = lambda _socket, name, _context: self.names.append(name)
        certificate.configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.requests = []
        self.names = []  # that clients asked for in the TLS handshake
        self.answer = usual_answer
        self.hung_up = threading.Event()

    def config(self, name="sky", **options):
        """Its entry under `cloud`. An output token costs 0.001 and an input token 0.000001."""
        return {
            "name": name,
            "type": "openai",
            "url": f"https://localhost:{self.server_port}/v1",
            "upstream_model": "big-model",
            "price": {"input": 1, "cached_input": 0.1, "output": 1000},
            **options,
        }
