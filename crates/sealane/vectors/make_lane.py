"""Writes the lane-*.json vectors, with none of Sealane's own code. Needs the packages cryptography and pyhpke."""

import base64
import hashlib
import hmac
import json
import struct
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pyhpke import AEADId, CipherSuite, KDFId, KEMId

Json = dict[str, Any]
Fields = list[tuple[bytes, bytes]]

HERE = Path(__file__).parent
NOW = 1798000000
SUITE = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES256_GCM)
WORKED = json.loads((HERE / "lane.json").read_text())["cases"]
HYBRID, GATEWAY = WORKED[0]["gateway_key"], WORKED[1]["gateway_key"]


def seed(label: str) -> bytes:
    return hashlib.sha256(label.encode()).digest()


def b64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def public(jwk: Json) -> Json:
    return {name: value for name, value in jwk.items() if name not in ("d", "priv")}


def key_id(jwk: Json) -> str:
    members = {name: value for name, value in public(jwk).items() if name != "use"}
    return b64(hashlib.sha256(json.dumps(members, sort_keys=True, separators=(",", ":")).encode()).digest())


def signing_jwk(name: str) -> Json:
    point = Ed25519PrivateKey.from_private_bytes(seed(name)).public_key().public_bytes_raw()
    return {"kty": "OKP", "crv": "Ed25519", "x": b64(point), "use": "sig"}


def jws(signer: str, header: Json, claims: Json) -> str:
    parts = [{name: value for name, value in part.items() if value is not None} for part in (header, claims)]
    signed = ".".join(b64(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
    return f"{signed}.{b64(Ed25519PrivateKey.from_private_bytes(seed(signer)).sign(signed.encode()))}"


def lane(signer: str = "shop", service: str = "", header: Json | None = None, **claims: Any) -> tuple[str, bytes]:
    recipient = SUITE.kem.deserialize_public_key(base64.urlsafe_b64decode(GATEWAY["x"] + "="))
    info = b"sealane/1 lane" + struct.pack(">I", len(service.encode())) + service.encode()
    enc, context = SUITE.create_sender_context(recipient, info, eks=SUITE.kem.derive_key_pair(seed("ephemeral")))
    kid = key_id(signing_jwk(signer))
    usual = {"iss": kid, "aud": key_id(GATEWAY), "iat": NOW, "exp": NOW + 240, "enc": b64(enc)}
    token = jws(signer, {"alg": "EdDSA", "typ": "sealane+jwt", "kid": kid} | (header or {}), usual | claims)
    return token, context.export(hashlib.sha256(token.encode()).digest(), 32)


def chunks(secret: bytes, info: bytes, pieces: list[bytes], ends: bool = True) -> list[bytes]:
    cipher, sealed = AESGCM(hmac.digest(secret, info + b"\1", "sha256")), []
    for index, piece in enumerate(pieces):
        last = ends and index == len(pieces) - 1
        iv = index.to_bytes(11, "big") + bytes([last])
        sealed.append(struct.pack(">I", last << 31 | len(piece)) + cipher.encrypt(iv, piece, None))
    return sealed


def head(offset_ms: int = 0) -> bytes:
    return seed("nonce")[:16] + struct.pack(">Q", NOW * 1000 + offset_ms) + seed("salt")[:16]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 64 else struct.pack(">I", 1 << 31 | value)


def string(data: bytes) -> bytes:
    return varint(len(data)) + data


def lines(fields: Fields) -> bytes:
    return b"".join(string(name) + string(value) for name, value in fields)


def known(fields: Fields, body: bytes, trailers: Fields | None = None) -> bytes:
    return string(lines(fields)) + string(body) + string(lines(trailers or []))


def open_ended(fields: Fields, pieces: list[bytes], trailers: Fields | None = None) -> bytes:
    return lines(fields) + b"\0" + b"".join(map(string, pieces)) + b"\0" + lines(trailers or []) + b"\0"


def control(framing: int, method: bytes = b"POST", target: bytes = b"/pay?a=1") -> bytes:
    return bytes([framing]) + b"".join(map(string, [method, b"https", b"api.example", target]))


def flip(data: bytes, index: int, mask: int = 1) -> bytes:
    changed = bytearray(data)
    changed[index] ^= mask
    return bytes(changed)


BODY, LENGTH = b"amount=10.10", [(b"content-length", b"12")]
REPEATED = [(b"x-a", b"1"), (b"x-a", b"\xe9")]


def opened(fields: Fields, body: bytes, trailers: Fields | None = None, **rest: Any) -> Json:
    def latin1(pairs: Fields) -> list[list[str]]:
        return [[part.decode("latin-1") for part in pair] for pair in pairs]

    return {"result": "ok", **rest, "headers": latin1(fields), "body": body.hex(), "trailers": latin1(trailers or [])}


def stream_cases(secret: bytes, info: bytes, inner: bytes) -> list[tuple[str, bytes, str]]:
    first, second, third = chunks(secret, info, [inner[:-9], inner[-9:-4], inner[-4:]])
    (whole,) = chunks(secret, info, [inner])
    return [
        ("no chunk", b"", "malformed"),
        ("a changed byte", flip(whole, 9), "tampered"),
        ("a changed tag", flip(whole, -1), "tampered"),
        ("the last flag cleared", flip(whole, 0, 0x80), "tampered"),
        ("an early chunk flagged last", flip(first, 0, 0x80), "tampered"),
        ("chunks swapped", second + first + third, "tampered"),
        ("a chunk left out", first + third, "tampered"),
        ("a chunk repeated", first + second + second + third, "tampered"),
        ("cut inside a chunk", whole[:-1], "malformed"),
        ("cut between chunks", first + second, "malformed"),
        ("a whole inner message but no last chunk", chunks(secret, info, [inner], ends=False)[0], "malformed"),
        ("a byte after the last chunk", whole + b"\0", "malformed"),
        ("a chunk of 65,537 bytes announced", struct.pack(">I", 65537) + bytes(32), "malformed"),
    ]


def request_cases() -> list[Json]:
    usual = control(2) + open_ended(LENGTH, [BODY])
    good = opened(LENGTH, BODY, sender="shop", method="POST", target="/pay?a=1")

    def case(name: str, result: Json | str, under: tuple[str, bytes] | None = None, **rest: Any) -> Json:
        (token, secret), start = under or lane(), head(rest.pop("offset_ms", 0))
        pieces = rest.pop("pieces", [usual])
        stream = rest.pop("stream", b"".join(chunks(secret, b"sealane/1 request" + start, pieces)))
        settings = {"now": NOW, "service": "", "allow_anonymous": False}
        outcome = {"result": result} if isinstance(result, str) else result
        return {"name": name, **settings, "token": token, "request": (start + stream).hex(), **outcome, **rest}

    def inner(name: str, result: Json | str, message: bytes) -> Json:
        return case(name, result, pieces=[message])

    (token, secret), stranger, shop_id = lane(), {"jwk": signing_jwk("stranger")}, key_id(signing_jwk("shop"))
    signed, bare_get = token.rsplit(".", 1)[0], good | opened([], b"", method="GET")
    trailed = good | opened(REPEATED, BODY, [(b"x-sum", b"7")])
    return [
        case("usual", good),
        case("alg spelled Ed25519", good, lane(header={"alg": "Ed25519"})),
        case("a service", good, lane(service="caf\xe9"), service="caf\xe9"),
        case("anonymous", good | {"sender": None}, lane("stranger", header=stranger), allow_anonymous=True),
        case("a peer that adds its jwk", good, lane(header={"jwk": signing_jwk("shop")})),
        case("as early as allowed", good, lane(iat=NOW + 60, exp=NOW + 960), offset_ms=60_000),
        case("as late as allowed", good, lane(iat=NOW - 300, exp=NOW - 60), offset_ms=-60_000),
        case("a chunk for each byte", good, pieces=[bytes([byte]) for byte in usual] + [b""]),
        inner("known length, padded", good, control(0) + known([], BODY) + bytes(9)),
        inner("ends after the control data", bare_get, control(0, b"GET")),
        inner("ends after the headers", bare_get, control(2, b"GET") + b"\0"),
        inner("trailers", trailed, control(2) + open_ended(REPEATED, [BODY[:3], BODY[3:]], [(b"x-sum", b"7")])),
        case("not a JWT", "token-invalid", ("a.b", secret)),
        case("no signature", "token-invalid", (signed + ".", secret)),
        case("a padded signature", "token-invalid", (token + "==", secret)),
        case("another's signature", "token-invalid", lane("stranger", header={"kid": shop_id}, iss=shop_id)),
        case("alg none", "token-invalid", lane(header={"alg": "none"})),
        case("alg of another key type", "token-invalid", lane(header={"alg": "ES256"})),
        case("another typ", "token-invalid", lane(header={"typ": "JWT"})),
        case("crit", "token-invalid", lane(header={"crit": ["x"], "x": 1})),
        case("an unknown sender", "token-invalid", lane("stranger"), allow_anonymous=True),
        case("anonymous, not allowed", "token-invalid", lane("stranger", header=stranger)),
        case(
            "a jwk under a peer's kid",
            "token-invalid",
            lane("stranger", header=stranger | {"kid": shop_id}, iss=shop_id),
            allow_anonymous=True,
        ),
        case("iss is not kid", "token-invalid", lane(iss=key_id(signing_jwk("stranger")))),
        case("no exp", "token-invalid", lane(exp=None)),
        case("exp before iat", "token-invalid", lane(exp=NOW - 1)),
        case("a life of 901 s", "token-invalid", lane(exp=NOW + 901)),
        case("expired", "token-expired", lane(iat=NOW - 300, exp=NOW - 61)),
        case("issued in the future", "clock-skew", lane(iat=NOW + 61)),
        case("dated too early", "clock-skew", offset_ms=-60_001),
        case("dated too late", "clock-skew", offset_ms=60_001),
        case("another aud", "unknown-key", lane(aud=key_id(HYBRID))),
        case("enc of low order", "tampered", lane(enc=b64(bytes(32)))),
        case("another service", "tampered", lane(service="other")),
        case(
            "the same enc, signed again by a stranger",
            "tampered",
            (lane("stranger", header=stranger)[0], secret),
            allow_anonymous=True,
        ),
        case("a keep-alive in a request", "malformed", pieces=[b"", usual]),
        *(case(n, code, stream=s) for n, s, code in stream_cases(secret, b"sealane/1 request" + head(), usual)),
        inner("a response inside", "malformed", b"\3\x40\xc8" + open_ended([], [])),
        inner("a method that is no token", "malformed", control(2, b"GET /") + open_ended([], [])),
        inner("a target with a space", "malformed", control(2, target=b"/a b") + open_ended([], [])),
        inner("a target with a fragment", "malformed", control(2, target=b"/a#b") + open_ended([], [])),
        inner("a target with no slash", "malformed", control(2, target=b"*") + open_ended([], [])),
        inner("a pseudo-field", "malformed", control(2) + open_ended([(b":path", b"/")], [])),
        inner("a line break in a value", "malformed", control(2) + open_ended([(b"x", b"1\r\ny: 2")], [])),
        inner("a body too long", "malformed", control(2) + open_ended(LENGTH, [BODY, b"0"])),
        inner("a body too short", "malformed", control(0) + known(LENGTH, BODY[1:])),
        inner("two lengths", "malformed", control(2) + open_ended([*LENGTH, (b"content-length", b"1")], [BODY])),
        inner("a length with a sign", "malformed", control(2) + open_ended([(b"content-length", b"+12")], [BODY])),
        inner("content with no terminator", "malformed", usual[:-2]),
        inner("a field past its section", "malformed", control(0) + b"\3" + lines([(b"x", b"12")]) + b"\0\0"),
        inner("padding that is not zero", "malformed", usual + b"\0\1"),
        inner("a header section of 1 GiB announced", "too-large", control(0) + varint((1 << 30) - 1)),
    ]


def response_cases() -> list[Json]:
    secret, salt = lane()[1], seed("response salt")[:16]
    info, usual = b"sealane/1 response" + head() + salt, b"\3\x40\xc8" + open_ended(LENGTH, [BODY])
    good = opened(LENGTH, BODY, status=200)

    def case(name: str, result: Json | str, stream: bytes, method: str = "POST") -> Json:
        outcome = {"result": result} if isinstance(result, str) else result
        return {"name": name, "request_method": method, "response": (salt + stream).hex(), **outcome}

    def sealed(*pieces: bytes) -> bytes:
        return b"".join(chunks(secret, info, list(pieces)))

    trailed = b"\1\x40\xc9" + known(REPEATED, BODY, [(b"x-sum", b"7")])
    other_request = b"sealane/1 response" + head(1) + salt
    return [
        case("usual", good, sealed(usual)),
        case("keep-alives", good, sealed(b"", usual[:5], b"", b"", usual[5:], b"")),
        case("an informational response first", good, sealed(b"\3\x40\x67" + lines(REPEATED) + b"\0" + usual[1:])),
        case("known length with trailers", opened(REPEATED, BODY, [(b"x-sum", b"7")], status=201), sealed(trailed)),
        case("ends after the status", opened([], b"", status=204), sealed(b"\1\x40\xcc")),
        case(
            "HEAD keeps its length", opened(LENGTH, b"", status=200), sealed(usual[:3] + open_ended(LENGTH, [])), "HEAD"
        ),
        case("304 keeps its length", opened(LENGTH, b"", status=304), sealed(b"\1\x41\x30" + known(LENGTH, b""))),
        case("the answer to another request", "tampered", chunks(secret, other_request, [usual])[0]),
        case("under the request's key", "tampered", chunks(secret, b"sealane/1 request" + head(), [usual])[0]),
        *(case(name, code, stream) for name, stream, code in stream_cases(secret, info, usual)),
        case("a request inside", "malformed", sealed(control(2) + open_ended([], []))),
        case("status 600", "malformed", sealed(b"\3\x42\x58" + open_ended([], []))),
        case("only an informational response", "malformed", sealed(b"\3\x40\x64\0")),
        case("a body in the answer to HEAD", "malformed", sealed(usual), "HEAD"),
        case("a body in a 204", "malformed", sealed(b"\1\x40\xcc" + known([], BODY))),
        case("a body too short", "malformed", sealed(usual[:3] + open_ended(LENGTH, []))),
    ]


def document_cases() -> list[Json]:
    signer, classic, hybrid = signing_jwk("api"), public(GATEWAY), public(HYBRID)

    def document(keys: list[Json], by: str = "api", typ: str = "sealane-keys+jwt", **claims: Any) -> str:
        header = {"alg": "EdDSA", "typ": typ, "kid": key_id(signing_jwk(by))}
        return jws(by, header, {"keys": [signing_jwk(by), *keys], "aud": "", "iat": NOW, "exp": NOW + 86400} | claims)

    def case(name: str, pinned: Json, text: str, chosen: Json | None, previous: str | None = None) -> Json:
        settings = {"name": name, "now": NOW, "service": "", "pinned": [signer, pinned], "previous": previous}
        return settings | {"document": text, "seals_to": chosen and key_id(chosen)}

    return [
        case("the first key is chosen", classic, document([hybrid, classic]), hybrid),
        case("a key of an unknown type is passed over", classic, document([{"kty": "NEW"}, classic]), classic),
        case("the hybrid is kept though it is second", hybrid, document([classic, hybrid]), hybrid),
        case("as old as the last", classic, document([classic]), classic, document([classic])),
        case("older than the last", classic, document([classic], iat=NOW - 1, exp=NOW), None, document([classic])),
        case("a first document that is not fresh", classic, document([classic], iat=NOW - 61, exp=NOW + 900), None),
        case("from a pinned hybrid to classic", hybrid, document([classic]), None),
        case("from a discovered hybrid to classic", classic, document([classic]), None, document([hybrid])),
        case("signed by a stranger", classic, document([classic], by="stranger"), None),
        case("another typ", classic, document([classic], typ="sealane+jwt"), None),
        case("another service", classic, document([classic], aud="other"), None),
        case("expired", classic, document([classic], iat=NOW - 900, exp=NOW - 61), None),
        case("issued in the future", classic, document([classic], iat=NOW + 61), None),
        case("valid for over a day", classic, document([classic], exp=NOW + 86401), None),
        case("no encryption key", classic, document([]), None),
    ]


def write(name: str, content: Json) -> None:
    (HERE / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    write(
        "lane-requests.json", {"gateway_key": GATEWAY, "peers": {"shop": signing_jwk("shop")}, "cases": request_cases()}
    )
    write("lane-responses.json", {"secret": lane()[1].hex(), "head": head().hex(), "cases": response_cases()})
    write("lane-key-documents.json", {"cases": document_cases()})
