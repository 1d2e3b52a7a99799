"""Tests of the address checks. No test here opens a connection."""

import socket
from ipaddress import ip_address
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.agent.tool import AccessRefusedError, ToolError
from desktop.tools.web.addresses import AddressGuard, get_hostname, is_public, normalize_url, reject_local_hostname


@pytest.mark.parametrize(
    "host",
    [
        *("10.0.0.1", "172.16.5.5", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "0"),
        *("[::]", "[::1]", "[fe80::1%25eth0]", "[fd00::1]", "[fec0::1]", "[ff0e::1]", "[::ffff:10.0.0.1]"),
        *("[::10.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]", "167772161", "012.0.0.1", "0xa.1", "１０。０。０。１"),
        *("%31%30.0.0.1", "10.0.0.1.", "LOCALHOST.", "app.localhost", "printer.local", "nas.home.arpa", "router"),
        "example.org@10.0.0.1",
    ],
)
def test_a_local_host_is_refused_in_every_notation(host):
    with pytest.raises(AccessRefusedError):
        reject_local_hostname(get_hostname(normalize_url(f"http://{host}/page")))


@pytest.mark.parametrize(
    "host", ["example.org", "bücher.example", "local.example.org", "8.8.8.8", "[64:ff9b::808:808]"]
)
def test_a_public_host_is_allowed(host):
    reject_local_hostname(get_hostname(normalize_url(f"http://{host}/page")))


def test_interface_addresses_and_their_ipv6_subnet_are_not_public(monkeypatch):
    interface_addresses = [
        (socket.AF_INET, "8.8.4.4"),
        (socket.AF_INET6, "2a00:1:2:3::5"),
        (psutil.AF_LINK, "00:11:22:33:44:55"),
    ]
    monkeypatch.setattr(
        psutil,
        "net_if_addrs",
        lambda: {"eth0": [SimpleNamespace(family=family, address=address) for family, address in interface_addresses]},
    )
    results = [is_public(ip_address(address)) for address in ("8.8.4.4", "2a00:1:2:3::1", "8.8.4.5", "2a00:1:2:4::1")]
    assert results == [False, False, True, True]


@pytest.mark.parametrize("url", ["file:///etc/hosts", "ftp://example.org/", "javascript:alert(1)", "data:text/html,x"])
def test_non_http_schemes_are_refused(url):
    with pytest.raises(AccessRefusedError):
        normalize_url(url)


@pytest.mark.parametrize(
    "url", ["", "http://", "http://a.org\\@b.org", "http://a.org/\nx", "http://a.org:x", "http://[::1"]
)
def test_a_malformed_url_is_rejected(url):
    with pytest.raises(ToolError, match="not a web address"):
        normalize_url(url)


@given(st.text(), st.sampled_from(["", "http://", "https://[", "http://a.b:"]))
def test_arbitrary_text_raises_only_tool_error(text, prefix):
    try:
        url = normalize_url(prefix + text)
        AddressGuard(url)
        reject_local_hostname(get_hostname(url))
    except ToolError:
        return
    assert url.lower().startswith(("http://", "https://"))
