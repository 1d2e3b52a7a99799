import ssl
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx2
import pytest
import trustme

from desktop.common.http import ProxyConfigError, create_client, describe_connection_error, find_proxy

SERVICE_URL = "https://api.example.org/v1"


@pytest.mark.parametrize(
    ("environment", "url", "expected"),
    [
        ({}, SERVICE_URL, None),
        ({"all_proxy": "socks://127.0.0.1:1080"}, SERVICE_URL, "socks5://127.0.0.1:1080"),
        ({"all_proxy": "socks4://127.0.0.1:1", "https_proxy": "127.0.0.1:3128"}, SERVICE_URL, "http://127.0.0.1:3128"),
        ({"https_proxy": "127.0.0.1:3128", "no_proxy": ".example.org"}, SERVICE_URL, None),
        ({"all_proxy": "127.0.0.1:3128"}, "http://api.example.org", None),
        ({"all_proxy": "127.0.0.1:3128"}, "https://127.0.0.2:8443", None),
    ],
)
def test_the_proxy_is_chosen_for_each_url(monkeypatch, environment, url, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert find_proxy(url) == expected
    create_client(url).close()


def test_an_unsupported_proxy_is_named(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks4://127.0.0.1:1080")
    with pytest.raises(ProxyConfigError, match="socks4://"):
        create_client(SERVICE_URL)


def test_an_untrusted_certificate_is_named_and_ca_file_trusts_it(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}/missing"
        try:
            with create_client(url) as client, pytest.raises(httpx2.ConnectError) as failure:
                client.get(url)
            assert "certificate is not trusted" in describe_connection_error(failure.value)
            with create_client(url, ca_file=str(tmp_path / "ca.pem")) as client:
                assert client.get(url).status_code == 404
        finally:
            server.shutdown()
