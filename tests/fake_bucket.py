"""A bucket for TensorFlow's real `gs://` client: a proxy on loopback that answers, and forwards nothing.

It grants only what the object roles do, counts requests and bytes, and fails on demand.
"""

import collections
import datetime
import http.server
import json
import os
import re
import ssl
import tempfile
import threading
import urllib.parse

import tensorflow as tf
import trustme

REASONS = {401: "Invalid Credentials", 403: "Access denied", 404: "No such object", 503: "Backend Error"}
# Both send half of a response. The first has announced the whole, and the second passes for complete.
CUT, SHORT = "cut", "short"

Request = collections.namedtuple("Request", "kind path start")


class FakeBucket:
    """Every bucket at once. From when it is made, this process and its children reach no other.

    Attributes:
        fault: From a `Request`, whose kind is "list", "stat", "read" or "write", to None, a key of `REASONS`,
            `CUT` or `SHORT`. It is called for one request at a time.
    """

    def __init__(self):
        self.objects, self._times, self._uploads, self.lock = {}, {}, {}, threading.Lock()
        self._clock = datetime.datetime(2030, 1, 1)
        self.reset()
        authority, self.tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("www.googleapis.com", "storage.googleapis.com").configure_cert(self.tls)
        self._trusted = tempfile.NamedTemporaryFile(suffix=".pem")  # noqa: SIM115
        authority.cert_pem.write_to_path(self._trusted.name)
        server = _Server(("127.0.0.1", 0), _Handler)
        server.bucket = self
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            os.environ.pop(name, None)
        os.environ.update(
            HTTPS_PROXY=f"http://127.0.0.1:{server.server_port}",  # gRPC obeys only the lower-case name.
            CURL_CA_BUNDLE=self._trusted.name,
            GOOGLE_AUTH_TOKEN_FOR_TESTING="token",
        )

    def reset(self, fault=lambda request: None):
        """Starts to count anew, with this fault or none."""
        with self.lock:
            self.fault, self.requests, self.fetched_bytes = fault, [], 0

    def put(self, path, data):
        self.objects[path] = data
        self._clock += datetime.timedelta(seconds=1)
        self._times[path] = f"{self._clock.isoformat()}Z"

    def put_folder(self, local, folder):
        for path in local.rglob("*"):
            if path.is_file():
                self.put(f"{folder}/{path.relative_to(local)}", path.read_bytes())
        return folder

    def rewrite(self, path, data):
        """`put` through TensorFlow, which otherwise believes an object's earlier time for 5 s."""
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(data)

    def route(self, method, target, headers, body):
        """The `Request`, and a function that gives its status, body and headers."""
        url = urllib.parse.urlsplit(target)
        query, route = dict(urllib.parse.parse_qsl(url.query)), urllib.parse.unquote(url.path)
        if match := re.fullmatch(r"/upload/storage/v1/b/([^/]+)/o", route):
            path = f"gs://{match[1]}/{query['name']}"
            if method == "POST" and query["uploadType"] == "resumable":
                return Request("write", path, 0), lambda: (
                    200,
                    b"",
                    {"Location": f"https://www.googleapis.com{target}"},
                )
            return Request("write", path, 0), lambda: self._stored(path, body)
        if match := re.fullmatch(r"/storage/v1/b/([^/]+)/o", route):
            root = f"gs://{match[1]}/"
            return Request("list", root + query.get("prefix", ""), 0), lambda: self._listed(root, query)
        if match := re.fullmatch(r"/storage/v1/b/([^/]+)/o/(.+)/rewriteTo/b/([^/]+)/o/(.+)", route):
            old, new = f"gs://{match[1]}/{match[2]}", f"gs://{match[3]}/{match[4]}"
            return Request("write", new, 0), lambda: self._stored(new, self.objects[old])
        if match := re.fullmatch(r"/storage/v1/b/([^/]+)/o/(.+)", route):
            path = f"gs://{match[1]}/{match[2]}"
            if method == "DELETE":
                return Request("write", path, 0), lambda: (204, self.objects.pop(path)[:0], {})
            return Request("stat", path, 0), lambda: self._described(path)
        if route.startswith("/storage/v1/b/"):
            return Request("bucket", route, 0), lambda: _refusal(403)
        first, last = map(int, re.findall(r"\d+", headers["Range"]))
        return Request("read", "gs:/" + route, first), lambda: self._fetched("gs:/" + route, first, last)

    def _stored(self, path, data):
        self.put(path, data)
        return _as_json({"done": True})

    def _described(self, path):
        time = self._times[path]
        return _as_json({"size": str(len(self.objects[path])), "generation": "1", "updated": time})

    def _fetched(self, path, first, last):
        data = memoryview(self.objects[path])[first : last + 1]
        return (206 if data else 416), data, {}

    def _listed(self, root, query):
        prefix = query.get("prefix", "")
        names = [path.removeprefix(root) for path in self.objects if path.startswith(root + prefix)]
        if "delimiter" in query:
            names = [prefix + "".join(name.removeprefix(prefix).partition("/")[:2]) for name in names]
        names = sorted(name for name in set(names) if name > query.get("pageToken", ""))
        page = names[: int(query.get("maxResults", 1000))]
        folders = [name for name in page if "delimiter" in query and name.endswith("/") and name != prefix]
        more = {"nextPageToken": page[-1]} if page != names else {}
        return _as_json(
            {"items": [{"name": n} for n in page if n not in folders], "prefixes": folders, **more}
        )


def _as_json(value, status=200):
    return status, json.dumps(value, indent=2).encode(), {}


def _refusal(status):
    return _as_json({"error": {"code": status, "message": REASONS[status]}}, status)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """A client that hangs up is no error."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.bucket.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        bucket, body = self.server.bucket, self._body()
        with bucket.lock:
            request, answer = bucket.route(self.command, self.path, self.headers, body)
            bucket.requests.append(request)
            fault = bucket.fault(request)
            try:
                status, data, headers = _refusal(fault) if fault in REASONS else answer()
            except KeyError:
                status, data, headers = _refusal(404)
            is_halved = fault == CUT or (fault == SHORT and status == 206)
            sent = data[: len(data) // 2] if is_halved else data
            bucket.fetched_bytes += len(sent) * (status == 206)
        self.send_response(status)
        length = len(data if fault == CUT else sent)
        for name, value in {**headers, "Content-Length": length, "Connection": "close"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
