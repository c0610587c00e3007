import asyncio
import io
import re
import socket
import zipfile

import psutil
import pytest

from blitzd.sandbox.proxy import listed, may_lead_to

GET = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"
TUNNEL = """python3 -c '
import http.client, os, sys
connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
connection.set_tunnel(sys.argv[1])
connection.request("GET", "/")
print(connection.getresponse().read().decode())'"""
WHEEL = "tiny-1.0-py3-none-any.whl"

# For what does not depend on who runs it, and so need not run as root too.
as_one_user = pytest.mark.parametrize("user", ["ordinary user"], indirect=True)


def wheel():
    files = {
        "tiny.py": "print('tiny')",
        "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.0.dist-info/RECORD": "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


@pytest.fixture
async def site():
    """The address of a server on the host's loopback, under a name that is not the session's."""
    pages = {"/": b"hello", "/simple/tiny/": f'<a href="/{WHEEL}">w</a>'.encode(), f"/{WHEEL}": wheel()}

    async def answer(reader, writer):
        body = pages[(await reader.readuntil(b"\r\n\r\n")).split()[1].decode()]
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + body)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.2", 0) as server:
        yield f"127.0.0.2:{server.sockets[0].getsockname()[1]}"


async def serve(box):
    box.write("page", "dev")
    text = await box.start("python3 -m http.server -b 127.0.0.1 0 &", until="port")
    return f"http://localhost:{re.search(r'port ([0-9]+)', text)[1]}/page"


@pytest.mark.parametrize(
    ("network", "reached"), [("ask", ["network"]), ("on", ["sandbox", "network"]), ("off", []), ([], [])]
)
async def test_each_setting(box, site, network, reached):
    box.set(network=network)
    for access in ("sandbox", "network"):
        assert (await box.run(f"{GET} http://{site}/", access=access)).failed == (access not in reached)


@pytest.mark.parametrize(
    ("network", "note"),
    [("ask", 'access: "network"'), ("off", "turned the network off"), (["a.test"], "a.test")],
)
@as_one_user
async def test_the_note_fits_the_setting(box, network, note):
    box.set(network=network)
    assert note in await box.fails("echo 'curl: (6) Could not resolve host: b.test'; exit 6")


@as_one_user
async def test_a_command_that_had_the_network_gets_no_note(box):
    pip = "echo \"Failed to resolve 'b.test' (Temporary failure in name resolution)\"; exit 1"
    assert "Sandbox" in await box.fails(pip)
    assert "Sandbox" not in await box.fails(pip, access="network")


async def test_offline_there_is_only_the_loopback(box):
    assert await box.ok("awk 'NR > 2 { print $1 }' /proc/net/dev | grep -E '^(lo|e|w)'") == "lo:"


@pytest.mark.parametrize("network", ["ask", ["a.test"]])
async def test_a_dev_server_is_reached_by_the_next_command(box, site, network):
    box.set(network=network)
    box.env |= {"http_proxy": f"http://{site}", "ALL_PROXY": f"http://{site}"}
    assert await box.ok(f"{GET} {await serve(box)}") == "dev"


async def test_a_list_lets_only_its_hosts_through(box, site):
    box.set(network=[site])
    assert await box.ok(f"{GET} http://{site}/; {TUNNEL} {site}") == "hello\nhello"
    await box.fails(f"http_proxy= {GET} http://{site}/", access="network")

    box.set(network=["127.0.0.2:1", "*.a.test"])
    for command in (f"{GET} http://{site}/", f"{TUNNEL} {site}"):
        text = await box.fails(command)
        assert "403" in text
        assert f"[Sandbox: {site} is not among the hosts of [sandbox] network" in text


@as_one_user
async def test_a_listed_name_cannot_be_aimed_at_this_machine(box, site, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *more: resolve("127.0.0.2", *more))
    box.set(network=["*.a.test"])
    assert "403" in await box.fails(f"{GET} http://www.a.test:{site.partition(':')[2]}/")


@as_one_user
async def test_the_proxy_outlasts_nonsense(box, site):
    box.set(network=[site])
    send = r"exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'what\r\n\r\n' >&3; head -1 <&3"
    assert "400" in await box.ok(send)
    assert await box.ok(f"{GET} http://{site}/") == "hello"


@as_one_user
@pytest.mark.long
async def test_a_virtualenv_and_an_install(box, site):
    box.set(network=[site])
    install = f"pip install -q --disable-pip-version-check -i http://{site}/simple tiny"
    assert await box.ok(f"python3 -m venv v && . v/bin/activate && {install} && python -m tiny") == "tiny"


@as_one_user
async def test_closing_frees_the_network_and_the_next_command_gets_another(box, site):
    box.set(network=[site])
    before = psutil.Process().num_fds()
    for _ in range(2):
        assert await asyncio.gather(*(box.ok(f"{GET} http://{site}/") for _ in range(2))) == ["hello"] * 2
        await box.sandbox_session.close()
        assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(
    ("entry", "passes", "fails"),
    [
        ("Example.org", "example.org.", "evilexample.org"),
        ("example.org", "example.org", "files.example.org"),
        ("*.example.com", "a.b.example.com", "badexample.com"),
        ("[::1]:443", "::1", "::2"),
    ],
)
def test_how_hosts_match(entry, passes, fails):
    assert listed([entry], passes, 443)
    assert not listed([entry], fails, 443)


def test_only_an_address_that_is_listed_may_be_local():
    assert not any(may_lead_to("a.test", each) for each in ("169.254.0.1", "::ffff:127.0.0.1", "0.0.0.0"))
    assert may_lead_to("a.test", "10.0.0.1")
    assert may_lead_to("localhost", "::1")


async def test_only_the_chosen_ports_of_the_machines_loopback_are_open(box):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nrows")
        writer.close()

    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0) as chosen,
        await asyncio.start_server(answer, "127.0.0.1", 0) as other,
    ):
        ports = [server.sockets[0].getsockname()[1] for server in (chosen, other)]
        await box.fails(f"{GET} http://localhost:{ports[0]}")
        box.set(ports=[389, ports[0]])

        assert await box.ok(f"{GET} http://localhost:{ports[0]}") == "rows"
        await box.fails(f"{GET} http://localhost:{ports[1]}")


@as_one_user
async def test_a_failure_for_want_of_the_network_gets_its_note_behind_a_pipe(box):
    fails = "python3 -c 'raise OSError(101, \"Network is unreachable\")' 2>&1 | tee log | tail -1"
    assert 'access: "network"' in await box.ok(fails)
    assert "Sandbox" not in await box.ok("cat log", read_only=True)
