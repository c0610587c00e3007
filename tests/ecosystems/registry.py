"""A package registry on the loopback, for npm's clients, Python's, Cargo and Go.

Its package `tax` gives the rate 10 at version 1.0.0, and 20 at 2.0.0.
"""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NODE_MODULES = Path(__file__).parents[2] / "node_modules"
RATES = {"1.0.0": 10, "2.0.0": 20}

# As `pytest` is, it is a script of the virtualenv's, whose first line names that virtualenv's Python.
RUNNER = "import runpy, sys\ndef main():\n    runpy.run_path(sys.argv[1])\n"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(folder, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []
        self.publish_to_npm("tax", [self._npm_tax(version, rate) for version, rate in RATES.items()])
        self.publish_to_npm("husky", [self._installed(f"husky-{major}") for major in (8, 9)])
        self._python()
        self._cargo()
        self._go()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def _npm_tax(self, version, rate):
        manifest = {"name": "tax", "version": version, "bin": {"run-test": "cli.js"}}
        cli = "#!/usr/bin/env node\nrequire(require('path').resolve(process.argv[2]))"
        return {"package.json": json.dumps(manifest), "index.js": f"module.exports = {rate}", "cli.js": cli}

    def _installed(self, alias):
        files = (path for path in (NODE_MODULES / alias).rglob("*") if path.is_file())
        return {str(path.relative_to(NODE_MODULES / alias)): path.read_text() for path in files}

    def publish_to_npm(self, name, releases):
        versions = {}
        for files in filter(None, releases):
            manifest = json.loads(files["package.json"])
            path = f"/npm/{name}/-/{name}-{manifest['version']}.tgz"
            self.files[path] = archive = tarred("package", files)
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
            dist = {
                "tarball": self.url + path,
                "integrity": integrity,
                "shasum": hashlib.sha1(archive).hexdigest(),
            }
            versions[manifest["version"]] = {**manifest, "dist": dist}
        times = dict.fromkeys(versions, "2020-01-01T00:00:00.000Z")
        listing = {
            "name": name,
            "versions": versions,
            "time": times,
            "dist-tags": {"latest": max(versions, default="")},
        }
        self.files[f"/npm/{name}"] = json.dumps(listing).encode()

    def _python(self):
        links = []
        for version, rate in RATES.items():
            info, name = f"tax-{version}.dist-info", f"tax-{version}-py3-none-any.whl"
            files = {
                "tax.py": f"RATE = {rate}\n{RUNNER}",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: tax\nVersion: {version}\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/entry_points.txt": "[console_scripts]\nrun-test = tax:main\n",
            }
            record = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
            self.files[f"/python/{name}"] = wheel = zipped({**files, f"{info}/RECORD": record})
            links.append(f'<a href="/python/{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>')
        self.files["/python/tax/"] = f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode()

    def _cargo(self):
        rows = []
        for version, rate in RATES.items():
            manifest = f'[package]\nname = "tax"\nversion = "{version}"\nedition = "2021"\n'
            crate = tarred(
                f"tax-{version}", {"Cargo.toml": manifest, "src/lib.rs": f"pub const RATE: u32 = {rate};"}
            )
            self.files[f"/crates/tax/{version}/download"] = crate
            digest = hashlib.sha256(crate).hexdigest()
            rows.append(
                json.dumps({"name": "tax", "vers": version, "deps": [], "cksum": digest, "features": {}})
            )
        self.files["/cargo/3/t/tax"] = "\n".join(rows).encode()
        self.files["/cargo/config.json"] = json.dumps({"dl": f"{self.url}/crates"}).encode()

    def _go(self):
        module, base = "module example.test/tax\n", "/go/example.test/tax/@v"
        files = {"go.mod": module, "tax.go": "package tax\n\nconst Rate = 10\n"}
        self.files[f"{base}/v1.0.0.zip"] = zipped(
            {f"example.test/tax@v1.0.0/{n}": t for n, t in files.items()}
        )
        self.files[f"{base}/v1.0.0.mod"] = module.encode()
        self.files[f"{base}/v1.0.0.info"] = b'{"Version": "v1.0.0"}'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        kind = {b"<": "text/html", b"{": "application/json"}.get(
            (body or b"")[:1], "application/octet-stream"
        )
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
