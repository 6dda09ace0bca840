"""The proxy's process. For each sandbox the launcher hands it two sockets, on its standard input.

One is a line to the launcher, which sends the policy, and hangs up to get the traffic. The other is the
entrance, where a starting sandbox hands over the ports that it has opened on its own loopback. A container's
ports are out of reach, so its tunnel hands over each connection instead, with the address that it was made to.
"""

import asyncio
import os
import pickle
import resource
import socket
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from trysquare.providers.proxy import forwarding
from trysquare.providers.proxy.forwarding import Forwarder, TrafficLog
from trysquare.providers.proxy.policy import Policy, Traffic
from trysquare.providers.proxy.waiting import open_journal
from trysquare.scenario.hosts import Host

_MOST_SOCKETS = 253  # What Linux passes in one message.


class SandboxServer:
    """Serves one sandbox. Nothing of it outlives `serve`: no connection, and no key."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._log = policy, TrafficLog()
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, entrance: socket.socket, line: socket.socket) -> Traffic:
        async with forwarding.session() as session, open_journal(self._policy.journal) as journal:
            web_server = web.Server(
                Forwarder(self._policy, session, self._log, self._spawn, journal).answer,
                handler_cancellation=True,  # A reply that the agent has given up on is not paid for to its end.
                auto_decompress=False,
                access_log=None,
                max_line_size=forwarding.LONGEST_HEADER,
                max_field_size=forwarding.LONGEST_HEADER,
            )
            self._spawn(self._admit(entrance, web_server))
            with suppress(ConnectionError):
                await asyncio.get_running_loop().sock_recv(line, 1)
            for task in self._tasks:
                task.cancel()
            for connection in web_server.connections:
                if connection.transport:
                    connection.transport.abort()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        return self._log.traffic()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if not task.cancelled() and (error := task.exception()):
                self._log.fail(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)

    async def _admit(self, entrance: socket.socket, web_server: web.Server) -> None:
        """A validator may start many sandboxes, one for each command."""
        while True:
            self._spawn(self._take_ports(await _accept(entrance), web_server))

    async def _take_ports(self, sandbox: socket.socket, web_server: web.Server) -> None:
        with sandbox:
            message, sockets = await _receive_sockets(sandbox, longest=100)
            for each in sockets:
                if message == b"+":
                    self._spawn(self._listen(each, web_server))
                else:
                    address, port = message.decode().split()
                    await self._take(each, Host(address, int(port)), web_server)

    async def _listen(self, listener: socket.socket, web_server: web.Server) -> None:
        with listener:
            host = Host(*listener.getsockname()[:2])
            while host.port == self._policy.port or self._policy.allows(host):
                await self._take(await _accept(listener), host, web_server)

    async def _take(self, connection: socket.socket, host: Host, web_server: web.Server) -> None:
        if host.port == self._policy.port:
            await asyncio.get_running_loop().connect_accepted_socket(web_server, connection)
        elif self._policy.allows(host):
            self._spawn(self._join_to_this_machine(connection, host))
        else:
            connection.close()

    async def _join_to_this_machine(self, client: socket.socket, host: Host) -> None:
        with client, self._log.tolerating_network_errors():
            await forwarding.splice(client, await forwarding.connect(host, self._policy.uplink))


async def _accept(listener: socket.socket) -> socket.socket:
    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    return connection


async def _receive_sockets(sender: socket.socket, longest: int) -> tuple[bytes, list[socket.socket]]:
    """Returns a message and the sockets that came with it. There are none if the sender has hung up."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sender, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sender)
    message, descriptors, flags, _ = socket.recv_fds(sender, longest, _MOST_SOCKETS)
    received = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    if flags & socket.MSG_CTRUNC:
        raise OSError("too many open files")
    for each in received:
        each.setblocking(False)
    return message, received


async def _serve_a_sandbox(line: socket.socket, entrance: socket.socket) -> None:
    with line, entrance:
        line.setblocking(True)
        with line.makefile("rb") as orders:
            policy = await asyncio.to_thread(pickle.load, orders)
        line.setblocking(False)
        traffic = await SandboxServer(policy).serve(entrance, line)
        await asyncio.get_running_loop().sock_sendall(line, pickle.dumps(traffic))


async def _main() -> None:
    launcher, running = socket.socket(fileno=0), set[asyncio.Task[None]]()
    while sockets := (await _receive_sockets(launcher, longest=1))[1]:
        task = asyncio.create_task(_serve_a_sandbox(*sockets))
        running.add(task)
        task.add_done_callback(running.remove)
    os._exit(0)  # An orderly exit would wait for any name that is still being looked up.


if __name__ == "__main__":
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
    asyncio.run(_main())
