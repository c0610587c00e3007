"""A real nginx that serves blitz.test with TLS on the loopback, as docs/guides/phone.md sets it up."""

import asyncio
import re
import socket
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.page import installed

_GUIDE = Path(__file__).parents[2] / "docs/guides/phone.md"
_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {{}}
http {{
  access_log access.log;
  {temp_paths}
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    {location}
  }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@asynccontextmanager
async def nginx(folder, port, target):
    folder.mkdir()
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
    command = [installed("openssl"), "req", "-x509", *key, "-subj", "/CN=blitz.test", "-out", "cert.pem"]
    await asyncio.to_thread(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    [location] = re.findall(r"```nginx\n(.*?)```", _GUIDE.read_text(), re.DOTALL)
    temp_paths = " ".join(
        f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = _CONFIG.format(port=port, temp_paths=temp_paths, location=location.replace("7420", str(target)))
    (folder / "nginx.conf").write_text(config)
    process = await asyncio.create_subprocess_exec(
        installed("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr", stderr=subprocess.PIPE
    )
    try:
        # It logs its version once it listens.
        while b"nginx/" not in (line := await process.stderr.readline()):
            assert line, "nginx did not start"
            assert b"emerg" not in line, line
        yield
    finally:
        process.terminate()
        await process.communicate()
