"""A faulty network in front of real servers, on loopback ports of its own."""

import contextlib
import socket
import threading
import time


class Network:
    """Delays what passes, or loses one reply.

    After `lose(n)`, the nth request from then on reaches the server, and its reply does not come
    back. Its connection is closed, or with `silently` left open.
    """

    def __init__(self):
        self.request_delay = self.reply_delay = 0
        self._countdown, self._silently = 0, False
        self._counting = threading.Lock()
        self._sockets, self._fronts = [], {}
        self._is_closed = False

    def before(self, server):
        """The server as clients reach it through this network, and the options that they need."""
        nodes = getattr(server, "servers", None)
        for node in nodes or [server]:
            front = self._keep(socket.create_server(("127.0.0.1", 0), backlog=1024))
            self._fronts[node.port] = front.getsockname()[1]
            _background(self._accept, front, node.port)
        front = type("Front", (), {"port": self._fronts[server.port]})()
        if not nodes:
            return front, {}
        front.servers = nodes
        return front, {"address_remap": lambda at: (at[0], self._fronts.get(at[1], at[1]))}

    def lose(self, n, *, silently=False):
        self._countdown, self._silently = n, silently

    def mend(self):
        """Return whether the reply was lost by now."""
        with self._counting:
            was_lost, self._countdown = self._countdown <= 0, 0
        return was_lost

    def close(self):
        self._is_closed = True
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def _keep(self, end):
        """Close `end` with the others, also if it was opened while they were being closed."""
        self._sockets.append(end)
        if self._is_closed:
            end.close()
        return end

    def _accept(self, front, port):
        while True:
            near = self._keep(front.accept()[0])
            far = self._keep(socket.create_connection(("127.0.0.1", port)))
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_doomed = threading.Event()
            _background(self._requests, near, far, is_doomed)
            _background(self._replies, near, far, is_doomed)

    def _requests(self, near, far, is_doomed):
        with contextlib.suppress(OSError):
            while data := near.recv(1 << 20):
                with self._counting:
                    self._countdown -= 1
                    if self._countdown == 0:
                        is_doomed.set()
                time.sleep(self.request_delay)
                far.sendall(data)
        far.shutdown(socket.SHUT_WR)

    def _replies(self, near, far, is_doomed):
        while data := far.recv(1 << 20):
            if not is_doomed.is_set():
                time.sleep(self.reply_delay)
                near.sendall(data)
            elif not self._silently:
                break
        _hang_up(near)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _background(job, *args):
    def run():
        with contextlib.suppress(OSError):
            job(*args)

    threading.Thread(target=run, daemon=True).start()
