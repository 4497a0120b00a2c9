"""The msgpack API, as a script in another language would use it."""

import random
import uuid

import msgpack
import pytest
import zmq

import api


def new_key():
    return str(uuid.uuid4())


@pytest.fixture
def client(lab):
    with api.connect(lab["rack1"]) as client:
        yield client


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER], ids=["REQ", "DEALER"])
def test_submit_wait_and_logs(lab, kind):
    with api.connect(lab["desk1"], kind) as client:
        accepted = client.ask("submit", key=new_key(), command=["/bin/cat", "a.txt"], count=3,
                              files={"a.txt": b"hello, pool\n"})
        batch = accepted["cluster"]
        assert accepted["jobs"] == 3
        ads = client.ask("wait", ids=[str(batch)], timeout=30)["jobs"]
        assert [(ad["ProcId"], ad["JobStatus"], ad["ExitCode"]) for ad in ads] == [(0, 4, 0), (1, 4, 0),
                                                                                   (2, 4, 0)]
        page = client.ask("logs", id=f"{batch}.0", stream="stdout")
        assert (page["data"], page["next_offset"], page["end"]) == (b"hello, pool\n", 12, True)


def test_a_key_makes_a_retry_harmless_on_any_node(lab, client):
    request = {"key": new_key(), "command": ["/bin/cat", "a"], "count": 2, "files": {"a": b"1" * 10_000}}
    first = client.ask("submit", **request)
    assert client.ask("submit", **request) == first
    client.ask("wait", ids=[str(first["cluster"])], timeout=30)
    with api.connect(lab["desk2"]) as other:
        assert other.ask("submit", **request) == first
    assert client.error("submit", **request | {"count": 3})["code"] == "key_reused"
    assert client.error("submit", **request | {"files": {"a": b"2" * 10_000}})["code"] == "key_reused"
    assert [ad["NumJobStarts"] for ad in client.ask("jobs", ids=[str(first["cluster"])])["jobs"]] == [1, 1]


def test_a_dealer_may_have_many_requests_under_way(lab):
    keys = [new_key() for _ in range(20)]
    with api.connect(lab["bench"], zmq.DEALER) as client:
        for key in keys * 2:
            client.send("submit", key=key, command=["/bin/echo", key])
        batches = {client.receive()["cluster"] for _ in keys * 2}
        assert len(batches) == len(keys)
        assert client.ask("wait", ids=[str(batch) for batch in batches], timeout=30)["succeeded"] == len(keys)


def test_jobs_come_in_pages(client):
    batch = client.ask("submit", key=new_key(), command=["/bin/true"], count=2100,
                       attributes={"Requirements": "false"})["cluster"]
    pages = [client.ask("jobs", ids=[str(batch)])]
    while pages[-1]["next"]:
        pages.append(client.ask("jobs", ids=[str(batch)], after=pages[-1]["next"]))
    assert [len(page["jobs"]) for page in pages] == [1000, 1000, 100]
    assert [ad["ProcId"] for page in pages for ad in page["jobs"]] == list(range(2100))
    assert client.error("wait", ids=[str(batch)], timeout=0.05)["code"] == "timeout"
    assert client.ask("rm", ids=[str(batch)])["changed"] == 2100


def test_logs_come_in_pages(client):
    data = random.Random(1).randbytes(5_000_000)
    batch = str(client.ask("submit", key=new_key(), command=["/bin/cat", "a"], files={"a": data})["cluster"])
    client.ask("wait", ids=[batch], timeout=30)
    pages = [client.ask("logs", id=batch)]
    while not pages[-1]["end"]:
        pages.append(client.ask("logs", id=batch, offset=pages[-1]["next_offset"]))
    assert len(pages) > 1 and b"".join(page["data"] for page in pages) == data
    assert client.ask("logs", id=batch, offset=2**63)["data"] == b""


def test_events_are_numbered_and_read_by_cursor(pool):
    with api.connect(pool.add("solo")) as client:
        assert client.ask("events")["events"] == []
        batch = client.ask("submit", key="a", command=["/bin/true"])["cluster"]
        client.ask("wait", ids=[str(batch)])
        events = client.ask("events")["events"]
        assert [(event["number"], event["kind"], event["cluster"]) for event in events] == [
            (1, "submitted", batch), (2, "started", batch), (3, "finished", batch)]

        batch = client.ask("submit", key="b", command=["/bin/true"], count=4,
                           attributes={"Requirements": "false"})["cluster"]
        for op in ("hold", "release", "rm"):
            client.ask(op, ids=[str(batch)])
        assert [(event["kind"], event["count"]) for event in client.ask("events", after=3)["events"]] == [
            ("submitted", 4), ("held", 4), ("released", 4), ("removed", 4)]


def test_status_config_and_eval(client):
    assert len(client.ask("status")["nodes"]) == 5
    assert client.ask("config")["settings"]["lease"] == "30s"
    assert client.ask("eval", expr="TARGET.Cpus * 2", target="[Cpus = 4]")["value"] == 8


def test_a_job_cannot_claim_another_owner(client):
    honest, forged = (client.ask("submit", key=new_key(), command=["/bin/true"], attributes=attributes)
                      for attributes in ({}, {"Owner": '"someone"'}))
    ads = client.ask("wait", ids=[str(honest["cluster"]), str(forged["cluster"])], timeout=30)["jobs"]
    assert ads[0]["Owner"] == ads[1]["Owner"]


MALFORMED = {
    "empty": b"",
    "text": b'{"op": "status"}',
    "reserved byte": b"\xc1",
    "cut short": msgpack.packb({"op": "status"})[:-2],
    "a list": msgpack.packb(["status"]),
    "no op": msgpack.packb({}),
    "a number for op": msgpack.packb({"op": 7}),
    "a huge claim": b"\xdf\xff\xff\xff\xff",
    "deep": b"\x91" * 100_000 + b"\xc0",
    "too large": msgpack.packb({"op": "eval", "expr": "1" * (65 << 20)}),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message_is_refused_and_the_node_goes_on(client, name):
    client.socket.send(MALFORMED[name])
    client.receive_error()
    client.ask("status")


@pytest.mark.parametrize("op, fields, word", [
    ("sumbit", {}, "sumbit"),
    ("submit", {"command": ["/bin/true"]}, "key"),
    ("submit", {"key": "k"}, "command"),
    ("submit", {"key": "k", "command": "/bin/true"}, "command"),
    ("submit", {"key": "k", "command": ["/bin/true"], "count": -1}, "count"),
    ("submit", {"key": "k", "command": ["/bin/true"], "count": 0}, "0"),
    ("submit", {"key": "k", "command": ["/bin/true"], "count": 10**9}, "jobs"),
    ("submit", {"key": "k", "command": ["/bin/true"], "files": {"../up": b""}}, "../up"),
    ("submit", {"key": "k", "command": ["/bin/true"], "files": {"/etc/x": b""}}, "/etc/x"),
    ("submit", {"key": "k", "command": ["/bin/true"], "attributes": {"Rank": "1 +"}}, "Rank"),
    ("wait", {"ids": ["seven"]}, "seven"),
    ("wait", {"ids": ["999999"]}, "999999"),
    ("wait", {"ids": ["1"], "timeout": float("nan")}, "timeout"),
    ("logs", {"id": "1.0", "stream": "stdin"}, "stdin"),
    ("jobs", {"after": "nonsense"}, "nonsense"),
    ("rm", {}, "ids"),
])
def test_a_wrong_request_is_refused_with_the_cause(client, op, fields, word):
    error = client.error(op, **fields)
    assert word in error["message"] + error["cure"]
    assert client.ask("jobs")["jobs"] == []


def test_an_error_is_not_cut_inside_a_character(client):
    assert "雪" in client.error("雪" * 100)["message"]


def test_a_job_whose_text_is_not_utf8_can_be_listed(client, sh):
    sh.write("job.sub", b"executable = /bin/echo\narguments = caf\xe9\noutput = out\nqueue\n")
    batch = sh.json("submit job.sub")["cluster"]
    sh.finish(batch)
    assert (sh.folder / "out").read_bytes() == b"caf\xe9\n"
    assert len(client.ask("jobs", ids=[str(batch)])["jobs"]) == 1


def test_mangled_requests_all_get_an_answer(client):
    chance = random.Random(2)
    requests = [{"op": "jobs", "ids": ["1", "2.0"], "all_users": True, "after": "1.0"},
                {"op": "history", "limit": 3, "after": "5"},
                {"op": "logs", "id": "1.0", "stream": "stderr", "offset": 70_000, "attempt": 1},
                {"op": "events", "after": 70_000},
                {"op": "eval", "expr": "size({1, a})", "my": "[a = 2]"}]
    for _ in range(500):
        message = bytearray(msgpack.packb(chance.choice(requests)))
        message[chance.randrange(len(message))] = chance.randrange(256)
        client.socket.send(message)
        assert client.receive()["ok"] in (True, False)
