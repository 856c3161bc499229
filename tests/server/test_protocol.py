"""The wire: framing, limits, authentication and flow control."""

import socket
from contextlib import ExitStack

import pytest
import redis

from probds.commands import CommandTable, Module
from probds.hosts.server import Limits, Server
from tests.server.harness import client, connect, exchange, read_to_end


def test_inline_and_array_requests_mix_in_one_pipeline(server):
    sent = b'SET k "a b\\x00"\r\n\r\n*2\r\n$3\r\nget\r\n$1\r\nk\r\n*0\r\nPING\n'
    assert exchange(server, sent) == b"+OK\r\n$4\r\na b\0\r\n+PONG\r\n"


@pytest.mark.parametrize(
    "garbage",
    [
        b"*x\r\n",
        b"*1\r\n:5\r\n",
        b"*1\r\n*1\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$1\r\nabc\r\n",
        b"*100000000\r\n",
        b"*1\r\n$9999999999\r\n",
        b"*" + b"1" * 40,
        b'ECHO "open\r\n',
        b"POST / HTTP/1.1\r\nFLUSHALL\r\n",
    ],
)
def test_a_malformed_request_closes_only_its_own_connection(server, db, garbage):
    db.set("k", "v")
    with connect(server) as connection:
        connection.sendall(b"PING\r\n" + garbage)
        assert read_to_end(connection).startswith(b"+PONG\r\n-ERR Protocol error: ")
    assert db.get("k") == b"v"


def test_client_text_cannot_add_a_reply(server):
    sent = b"*2\r\n$8\r\nx\r\n+OK\r\n\r\n$4\r\n\xff\n:1\r\nPING\r\n"
    first, second, end = exchange(server, sent).split(b"\r\n")
    assert first == b"-ERR unknown command 'x  +OK  ', with args beginning with: '\xff :1' "
    assert (second, end) == (b"+PONG", b"")


def test_quit_ends_a_pipeline(server, db):
    assert exchange(server, b"QUIT\r\nSET k v\r\n") == b"+OK\r\n"
    assert db.exists("k") == 0


def test_a_failing_handler_is_an_error_reply():
    module = Module("faulty")
    module.command("DIVIDE")(lambda db: 1 / 0)
    module.command("OPAQUE")(lambda db: [1, object()])
    with Server(table=CommandTable(["session", module])) as server:
        assert exchange(server, b"DIVIDE\r\nOPAQUE\r\nPING\r\n").split(b"\r\n") == [
            b"-ERR 'divide' failed: ZeroDivisionError: division by zero",
            b"-ERR cannot send the reply: object is not a reply type",
            b"+PONG",
            b"",
        ]


def test_request_size_and_argument_count_are_limited():
    with Server(limits=Limits(request_size=100, arguments=3)) as server:
        at_limit = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$96\r\n"
        assert exchange(server, at_limit + b"v" * 96 + b"\r\n") == b"+OK\r\n"
        assert b"limited to 100" in exchange(server, at_limit.replace(b"96", b"97"))
        assert b"the limit is 3" in exchange(server, b"*4\r\n")
        assert b"the limit is 3" in exchange(server, b"DEL a b c\r\n")
        replies = exchange(server, b"MULTI\r\nDEL k\r\nDEL k\r\nEXEC\r\nEXISTS k\r\n")
        assert b"+QUEUED\r\n-ERR a transaction is limited to 100 bytes\r\n-EXECABORT" in replies
        assert replies.endswith(b":1\r\n")


def test_reply_size_is_limited():
    with Server(limits=Limits(reply_size=1000)) as server, client(server) as db:
        db.set("k", "v" * 400)
        assert len(db.mget("k", "k")) == 2
        with pytest.raises(redis.ResponseError, match="limit of 1000 bytes"):
            db.mget("k", "k", "k")
        with pytest.raises(redis.ResponseError, match="the transaction ran"):
            db.pipeline().get("k").get("k").get("k").incr("n").execute()
        assert db.get("n") == b"1"


def test_connections_are_limited():
    with Server(limits=Limits(connections=2)) as server, ExitStack() as stack:
        first, second = (stack.enter_context(client(server)) for _ in range(2))
        assert first.ping() == second.ping() == b"PONG"
        with connect(server) as third:
            assert read_to_end(third) == b"-ERR max number of clients reached\r\n"
        assert first.ping() == b"PONG"


def test_a_client_that_does_not_read_is_paused_and_loses_nothing():
    rounds, value = 200, b"v" * 500_000
    with Server(limits=Limits(unread_output=100_000)) as server, client(server) as db:
        db.set("big", value)
        with connect(server) as slow:
            slow.sendall(b"GET big\r\nINCR done\r\n" * rounds)
            slow.shutdown(socket.SHUT_WR)
            slow.recv(1, socket.MSG_PEEK)
            for _ in range(2 * rounds):  # enough turns of the loop to have run it all
                db.ping()
            assert int(db.get("done") or 0) < rounds / 2
            expected = (b"$500000\r\n%b\r\n:%d\r\n" % (value, n + 1) for n in range(rounds))
            assert read_to_end(slow) == b"".join(expected)


def test_a_password_guards_every_command():
    with Server(password="sesame") as server:
        replies = exchange(server, b"GET k\r\nHELLO 3\r\nAUTH no\r\nAUTH sesame\r\nGET k\r\n")
        codes = [line.split()[0] for line in replies.splitlines()]
        assert codes == [b"-NOAUTH", b"-NOAUTH", b"-WRONGPASS", b"+OK", b"$-1"]
        assert b"Protocol error" in exchange(server, b"*1\r\n$100000\r\n")
        for protocol in (2, 3):
            with client(server, password="sesame", protocol=protocol) as db:
                assert db.append("k", "v" * 100_000) == 100_000 * (protocol - 1)
        unknown_user = client(server, username="ann", password="sesame")
        with unknown_user, pytest.raises(redis.AuthenticationError):
            unknown_user.ping()


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_only_loopback_may_go_without_a_password(host):
    with pytest.raises(ValueError, match="needs a password"), Server(host=host):
        pass


def test_no_client_can_load_code(db):
    for request in ("MODULE LOAD os", "CONFIG SET dir .", "EVAL 1 0", "RESTORE k 0 x"):
        with pytest.raises(redis.ResponseError, match="unknown"):
            db.execute_command(*request.split())


@pytest.mark.parametrize(
    "make", [lambda: Limits(memory=0), lambda: Server(fsync="often"), lambda: Server(password="")]
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match=r"must be|is empty"):
        make()


@pytest.mark.parametrize("count", [1, 16, 17, 50])
@pytest.mark.parametrize(
    ("ending", "last"),
    [(b"", b""), (b'GET "a\r\nPING\r\n', b"-ERR Protocol error: unbalanced quotes in request\r\n")],
)
def test_a_server_that_reads_ahead_for_many_keys_answers_in_order(count, ending, last):
    with Server() as server, client(server) as db:
        db.mset({number: number for number in range(5000)})
        requests = b"".join(b"INCR %d\r\nDEL %d\r\nPING\r\n" % (n, n) for n in range(count))
        replies = b"".join(b":%d\r\n:1\r\n+PONG\r\n" % (n + 1) for n in range(count))
        assert exchange(server, requests + ending) == replies + last
