"""The proxy's door on an open network."""

import socket
from dataclasses import replace
from pathlib import Path

from trysquare.providers.proxy.policy import Route


class Gateway:
    """A port on this machine's loopback that leads to one provider. It adds no key to what it is sent."""

    def __init__(self, route: Route) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.route = replace(route, proxy=f"http://127.0.0.1:{self.port}")

    def hand_over(self, entrance: Path) -> None:
        """Gives the port to the proxy, as a starting sandbox gives its own."""
        with self._listener, socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(str(entrance))
            socket.send_fds(proxy, [b"+"], [self._listener.fileno()])
