"""A TCP proxy on loopback that cuts, freezes and delays connections."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from .support import LOOPBACK, eventually

# From a direction and the bytes that came, to those that go on.
Filter = Callable[[str, bytes], bytes]


class Proxy:
    def __init__(self, upstream_port: int, port: int = 0, round_trip: float = 0) -> None:
        """`round_trip` is in seconds. Waits for `port` if another test's proxy has it."""
        self.round_trip = round_trip
        self.accepted = 0
        self.new_filter: Callable[[], Filter] = lambda: lambda _, chunk: chunk  # one a connection
        self.carried = 0  # bytes, in both directions
        self._upstream = (LOOPBACK, upstream_port)
        self._links: list[_Link] = []
        self._lock = threading.Lock()
        self._new_links_flow = {"requests": True, "replies": True}
        self._refusing = False
        self._closed = False
        self._listener = eventually(lambda: _listen(port), f"port {port}", timeout=600)
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"
        self._acceptor = _spawn(self._accept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self) -> int:
        """Closes every connection, losing what is on its way. Returns how many were open."""
        with self._lock:
            links, self._links = self._links, []
        return sum(link.close() for link in links)

    def refuse(self) -> None:
        """Cuts every connection, and each new one until `heal`."""
        self._refusing = True
        self.cut()

    def freeze(self, *, requests: bool = True, replies: bool = True) -> None:
        """Holds back what passes in those directions, on new connections too, until `heal`."""
        self._set_flow({"requests": not requests, "replies": not replies})

    def abandon(self) -> None:
        """Leaves the present connections half-open for good. New ones work."""
        with self._lock:
            for link in self._links:
                link.abandon()

    def heal(self) -> None:
        self._refusing = False
        self._set_flow({"requests": True, "replies": True})

    def _set_flow(self, flow: dict[str, bool]) -> None:
        with self._lock:
            self._new_links_flow = flow
            for link in self._links:
                link.set_flow(flow)

    def _accept(self) -> None:
        self._listener.settimeout(0.2)
        while not self._closed:
            try:
                client, _ = self._listener.accept()
            except TimeoutError:
                continue
            self.accepted += 1
            try:
                if self._refusing:
                    raise ConnectionRefusedError
                server = socket.create_connection(self._upstream)
            except OSError:
                client.close()
                continue
            with self._lock:
                self._links = [link for link in self._links if not link.closed]
                self._links.append(_Link(client, server, self._new_links_flow, self))


class _Link:
    """One connection. Each direction has a reader and a writer, so delay does not limit rate."""

    def __init__(
        self, client: socket.socket, server: socket.socket, flow: dict[str, bool], proxy: Proxy
    ) -> None:
        self.closed = False
        self._abandoned = False
        self._client, self._server = client, server
        self._proxy, self._filter = proxy, proxy.new_filter()
        self._gates = {direction: threading.Event() for direction in flow}
        self.set_flow(flow)
        for direction, source, sink in (("requests", client, server), ("replies", server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            chunks: queue.Queue[tuple[float, bytes]] = queue.Queue(maxsize=256)
            _spawn(self._read, direction, source, chunks)
            _spawn(self._write, chunks, sink, self._gates[direction])

    def set_flow(self, flow: dict[str, bool]) -> None:
        for direction, gate in self._gates.items():
            gate.set() if flow[direction] or self.closed else gate.clear()

    def abandon(self) -> None:
        """The server sees the connection end, and the client is never told."""
        self._abandoned = True
        _shut(self._server)

    def close(self) -> bool:
        was_open, self.closed = not self.closed, True
        for end in (self._client, self._server):
            _shut(end)
        for gate in self._gates.values():
            gate.set()
        return was_open

    def _read(
        self, direction: str, source: socket.socket, chunks: queue.Queue[tuple[float, bytes]]
    ) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 18):
                self._proxy.carried += len(chunk)
                due = time.monotonic() + self._proxy.round_trip / 2
                chunks.put((due, self._filter(direction, chunk)))
        chunks.put((0, b""))

    def _write(
        self, chunks: queue.Queue[tuple[float, bytes]], sink: socket.socket, gate: threading.Event
    ) -> None:
        for due, chunk in iter(chunks.get, (0, b"")):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            gate.wait()
            with suppress(OSError):
                sink.sendall(chunk)
        gate.wait()
        if not self._abandoned:
            self.close()


def _listen(port: int) -> socket.socket | None:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError:
        return None


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _spawn(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
