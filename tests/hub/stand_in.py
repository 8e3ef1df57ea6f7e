"""A stand-in for the hub, which serves files from memory on loopback."""

import hashlib
import http.server
import json
import re
from urllib.parse import unquote, urlsplit

API = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(tree|revision)/([^/]+))?")
FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        api, file = API.fullmatch(path), FILE.fullmatch(path)
        if self.server.is_down or not (api or file):
            return self.reply(501 if self.server.is_down else 404)
        repo, revision = (api[1], api[3] or "main") if api else file.group(1, 2)
        if repo not in self.server.repos:
            return self.reply(404, X_Error_Code="RepoNotFound")
        commits = self.server.repos[repo]
        commit = next((c for c in commits if unquote(revision) in (c, digest(c.encode()))), None)
        if commit is None:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        files, sha = commits[commit], digest(commit.encode())
        if file:
            data = files[unquote(file[3])]
            if self.command == "GET":
                self.server.downloads.append(unquote(file[3]))
            return self.reply(200, data, ETag=f'"{digest(data)}"', X_Repo_Commit=sha)
        tree = [
            {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
            for name, data in files.items()
        ]
        answer = tree if api[2] == "tree" else {"id": repo, "sha": sha}
        return self.reply(200, json.dumps(answer).encode())

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.downloads, self.is_down = {}, [], False

    def add(self, repo, files, revision="main"):
        self.repos.setdefault(repo, {})[revision] = files


def files_in(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}
