"""Keeps other websites from using a browser's reach: its place on the network, or its cookie."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from stepwatch_server.settings import ServerSettings


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Origins:
    def __init__(self, settings: ServerSettings) -> None:
        public = urlsplit((settings.public_url or "").lower())
        self._public_host = public.hostname
        default_port = {"http": ":80", "https": ":443"}.get(public.scheme, "")
        self._public_origin = f"{public.scheme}://{public.netloc.removesuffix(default_port)}"

    def knows_host(self, headers: Headers) -> bool:
        """False for a name that some website has pointed at this machine (DNS rebinding)."""
        try:
            host = urlsplit(f"//{headers.get('host', '')}").hostname
        except ValueError:
            return False
        return host is not None and (host == self._public_host or is_loopback(host))

    def is_own_page(self, headers: Headers) -> bool:
        """Whether a browser says that one of this server's pages made the request."""
        # This one holds behind a proxy that rewrites Host, but is sent only over HTTPS or to localhost.
        if headers.get("sec-fetch-site") == "same-origin":
            return True
        origin, host = headers.get("origin"), headers.get("host", "").lower()
        return origin in (self._public_origin, f"http://{host}", f"https://{host}")

    def is_other_site(self, headers: Headers) -> bool:
        """Whether a browser says that another site made the request. A link that was followed is not."""
        if "origin" in headers:
            return not self.is_own_page(headers)
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return is_foreign and headers.get("sec-fetch-dest") != "document"
