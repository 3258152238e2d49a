"""The project's vector files, through the native module with their own clock."""

import json

import pytest
from sealane import Refusal, _native
from support import ROOT


def load(name, count):
    file = json.loads((ROOT / "crates/sealane/vectors" / name).read_text())
    assert len(file["cases"]) == count
    return file, pytest.mark.parametrize("case", file["cases"], ids=lambda case: case.get("name"))


_, each_exchange = load("lane.json", 3)
REQUESTS, each_request = load("lane-requests.json", 64)
RESPONSES, each_response = load("lane-responses.json", 28)
_, each_document = load("lane-key-documents.json", 15)


def public(*keys):
    return _native.PublicIdentity.parse(json.dumps({"keys": keys}).encode())


def open_request(case, key, peers):
    own = _native.Identity.parse(json.dumps(key).encode(), None)
    peers = {name: public(key) for name, key in peers.items()}
    lane = _native.AcceptedLane(
        own, peers, case["token"], case["service"], case.get("allow_anonymous", False), case["now"]
    )
    return lane.open(bytes.fromhex(case["request"]), case["now"])


def outcome(work):
    try:
        return work()
    except Refusal as refusal:
        return refusal.code


def content(case):
    fields = [(name.encode(), value.encode("latin-1")) for name, value in case["headers"]]
    return fields, bytes.fromhex(case["body"])


@each_exchange
def test_worked_exchange(case):
    opened = open_request(case, case["gateway_key"], {"shop": case["sender_key"]})
    assert opened[:3] == ("shop", "POST", b"/transfers?dry=1")
    secret, request, response = (bytes.fromhex(case[name]) for name in ("secret", "request", "response"))
    status, _, body = _native.open_response(secret, request[:40], "POST", response)
    assert (status, body) == (201, b'{"id":1}')


@each_request
def test_request(case):
    expected = case["result"]
    if expected == "ok":
        expected = (case["sender"], case["method"], case["target"].encode(), *content(case))
    assert outcome(lambda: open_request(case, REQUESTS["gateway_key"], REQUESTS["peers"])) == expected


@each_response
def test_response(case):
    secret, head, sealed = map(bytes.fromhex, (RESPONSES["secret"], RESPONSES["head"], case["response"]))
    expected = (case["status"], *content(case)) if case["result"] == "ok" else case["result"]
    assert outcome(lambda: _native.open_response(secret, head, case["request_method"], sealed)) == expected


@each_document
def test_key_document(case):
    arguments = (case[name] for name in ("previous", "document", "service", "now"))
    assert _native.key_document_choice(public(*case["pinned"]), *arguments) == case["seals_to"]
