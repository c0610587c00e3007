"""Proxy and TLS settings from the caller's environment. The daemon's own environment is ignored."""

import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib import request
from urllib.parse import urlsplit

import certifi

from blitzd.models.route import ErrorKind, RouteError

TlsFiles = tuple[str, str]
"""The paths of a CA bundle and of a client certificate. An empty bundle turns checking off."""


# The system gives up after about a minute without an answer. macOS calls the first of these TCP_KEEPALIVE.
_PROBING = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


def probing_socket(address: tuple[Any, ...]) -> socket.socket:
    """A socket that probes its peer when nothing comes, which tells a dead connection from a silent model."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _PROBING.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (environment.get(name) or environment.get(name.upper(), "")).strip()

    parts = urlsplit(url)
    proxy = variable(f"{parts.scheme}_proxy") or variable("all_proxy")
    if not proxy:
        return None
    exempt = {"no": variable("no_proxy")}
    hosts = (parts.hostname, parts.netloc.rpartition("@")[2])
    if any(request.proxy_bypass_environment(host, exempt) for host in hosts):  # type: ignore[attr-defined]
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        kind = proxy.partition("://")[0]
        raise RouteError(
            ErrorKind.UNSENDABLE, f"a {kind} proxy is not supported. Name an HTTP one in HTTPS_PROXY"
        )
    return proxy


def tls_files_of(environment: Mapping[str, str]) -> TlsFiles:
    """Reads the same variables as litellm, so that both routes trust the same servers."""
    verify = environment.get("SSL_VERIFY", "").strip()
    if verify.lower() == "false":
        bundle = ""
    elif verify.startswith("/"):
        bundle = verify
    else:
        bundle = environment.get("SSL_CERT_FILE") or certifi.where()
    return bundle, environment.get("SSL_CERTIFICATE", "")


def tls_context(trust: TlsFiles) -> ssl.SSLContext:
    """Takes tens of milliseconds, so call it in a thread."""
    bundle, certificate = trust
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    path = bundle
    try:
        if not bundle:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif Path(bundle).is_dir():
            context.load_verify_locations(capath=bundle)
        else:
            context.load_verify_locations(bundle)
        if certificate:
            path = certificate
            # With no password given, OpenSSL would ask for one at the daemon's terminal.
            context.load_cert_chain(certificate, password="")
    except OSError as error:
        detail = (
            f"the certificates in {path} can't be read ({error.strerror}). Name a PEM file by its full path"
        )
        raise RouteError(ErrorKind.UNSENDABLE, detail) from None
    return context
