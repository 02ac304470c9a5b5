"""A stand-in for the Hub on loopback: enough of its API to create a repository, commit to it and download."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN, COMMIT = "hf_secret", "a" * 40
ORGANISATIONS = [{"name": "team", "roleInOrg": "write"}, {"name": "visited", "roleInOrg": "read"}]


def _fine_grained(owner, *permissions):
    scope = {"entity": {"type": "user", "name": owner}, "permissions": permissions}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


# What `whoami` says of each token, and the owners under whom it can write.
TOKENS = {
    TOKEN: ({"role": "write"}, ["me", "team"]),
    "hf_read": ({"role": "read"}, []),
    "hf_fine_read": (_fine_grained("me", "repo.content.read"), []),
    "hf_fine_write": (_fine_grained("me", "repo.content.read", "repo.write"), ["me"]),
}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.private, self.blobs = {}, {}, {}
        self.commits = []  # the repository, branch and summary of each


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in TOKENS:
            return self.reply({"error": "Invalid token"}, 401)
        description, owners = TOKENS[token]
        if path == "/api/whoami-v2":
            return self.reply({"name": "me", "orgs": ORGANISATIONS, "auth": {"accessToken": description}})
        name, action, rest = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)/?[^/]*/?(.*)", path).groups()
        files = hub.files.get(name, {})
        if action == "tree":
            return self.reply(
                [{"type": "file", "path": f, "size": len(files[f]), "oid": COMMIT} for f in files if f.startswith(rest)]
            )
        if name not in hub.private:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        if path.endswith("/auth-check/write"):
            return self.reply({}, 200 if name.partition("/")[0] in owners else 403)
        if action != "resolve":
            siblings = [{"rfilename": file} for file in files]
            return self.reply({"id": name, "sha": COMMIT, "private": hub.private[name], "siblings": siblings})
        if rest not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound")
        return self.reply(files[rest], ETag=hashlib.sha256(files[rest]).hexdigest())

    do_HEAD = do_GET

    def do_PUT(self):
        self.server.blobs[self.path[1:]] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply({})

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            hub.private.setdefault(name, asked.get("private", asked.get("visibility") == "private"))
            return self.reply({"url": f"{hub.url}/{name}"})
        if "/preupload/" in self.path:
            modes = {
                file["path"]: "lfs" if file["path"].endswith("safetensors") else "regular"
                for file in json.loads(body)["files"]
            }
            return self.reply(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if self.path.endswith("/objects/batch"):
            objects = json.loads(body)["objects"]
            return self.reply(
                {"objects": [o | {"actions": {"upload": {"href": f"{hub.url}/{o['oid']}"}}} for o in objects]}
            )
        if "/commit/" not in self.path:
            return self.reply({})
        name = "/".join(self.path.split("/")[3:5])
        if name == "me/refused":
            return self.reply({"error": "Out of storage"}, 403)
        files = hub.files.setdefault(name, {})
        summary = json.loads(body.splitlines()[0])["value"]["summary"]
        hub.commits.append((name, self.path.rpartition("/")[2], summary))
        for line in map(json.loads, body.splitlines()[1:]):
            file = line["value"]
            if line["key"] == "deletedFile":
                del files[file["path"]]
            else:
                files[file["path"]] = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
        return self.reply({"commitUrl": f"{hub.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT})
