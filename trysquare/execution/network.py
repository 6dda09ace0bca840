"""Opening a command's way to the proxy, for as long as it runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.process.scratch import private_temporary
from trysquare.providers.proxy.client import Proxy
from trysquare.providers.proxy.policy import ADDRESS, PORT, Gateway, Policy, Route, Traffic, Uplink
from trysquare.sandbox.protocol import Egress, Network
from trysquare.scenario.hosts import Host

_FIRST_UNPRIVILEGED_PORT = 1024
_MOST_PORTS = 100
_PROXY_VARIABLES = {
    "HTTP_PROXY": ADDRESS,
    "HTTPS_PROXY": ADDRESS,
    # The sandbox's loopback is its own, where the servers that it starts are.
    "NO_PROXY": "localhost,127.0.0.1,::1,0.0.0.0",
}


@dataclass
class Lease:
    egress: Egress | None = None
    """None on an open network."""
    traffic: Traffic = Traffic()  # noqa: RUF009 (frozen)
    """Known once the lease has ended."""


class SandboxNetwork:
    """Lends each sandbox of a launch a socket of the proxy, with a policy of its own."""

    def __init__(self, network: Network, scratch: Path) -> None:
        self._network, self._scratch, self._proxy = network, scratch, Proxy()

    @contextmanager
    def lease(
        self,
        routes: Sequence[Route] = (),
        servers: Iterable[Host] = (),
        journal: Path | None = None,
        gateway: Gateway | None = None,
    ) -> Iterator[Lease]:
        """To `allow`, to the providers of `routes`, and to the harness's own `servers`.

        With a `journal`, the proxy waits out rate limits. On an open network it serves only a `gateway`.
        """
        if gateway:
            with self._through(gateway, journal) as lease:
                yield lease
            return
        if not self._network.is_closed:
            yield Lease()
            return
        policy = Policy(routes, [*self._network.allow, *servers], Uplink.of(), journal)
        env = _PROXY_VARIABLES | {name.lower(): value for name, value in _PROXY_VARIABLES.items()}
        with private_temporary(self._scratch) as folder:
            egress = Egress(folder / "proxy", [Host("127.0.0.1", PORT), *_loopback_ports(policy.allow)], env)
            lease = Lease(egress)
            with self._proxy.serving(policy, egress.socket) as service:
                yield lease
            lease.traffic = service.traffic

    def close(self) -> None:
        self._proxy.close()

    @contextmanager
    def _through(self, gateway: Gateway, journal: Path | None) -> Iterator[Lease]:
        policy = Policy([gateway.route], (), gateway.route.uplink, journal, gateway.port, is_closed=False)
        lease = Lease()
        with private_temporary(self._scratch) as folder:
            with self._proxy.serving(policy, folder / "proxy") as service:
                gateway.hand_over(folder / "proxy")
                yield lease
            lease.traffic = service.traffic


def _loopback_ports(allow: Iterable[Host]) -> list[Host]:
    """Clients use no proxy for loopback, so the machine's allowed ports are opened on the sandbox's too."""
    ports = set()
    for host in (each for each in allow if each.is_loopback):
        addresses = ("127.0.0.1", "::1") if Host("localhost").covers(host) else (host.name,)
        numbers = {host.port} if host.port else _listening_ports()
        usable = {number for number in numbers if number >= _FIRST_UNPRIVILEGED_PORT and number != PORT}
        ports |= {Host(address, number) for address in addresses for number in usable}
    if len({host.port for host in ports}) > _MOST_PORTS:
        raise Refusal(f"isolation.allow opens over {_MOST_PORTS} ports of this machine. Name those needed.")
    return list(ports)


def _listening_ports() -> set[int]:
    import psutil

    listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
    return {each.laddr.port for each in listening if each.laddr}
