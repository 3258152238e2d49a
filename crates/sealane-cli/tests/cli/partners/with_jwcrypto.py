"""A partner written with jwcrypto. With a URL it calls a gateway in every algorithm; without one it serves."""

import gzip
import json
import secrets
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

from jwcrypto import jwe, jwk, jws

ALGS = ["RSA-OAEP-256", "RSA-OAEP", "ECDH-ES", "ECDH-ES+A128KW", "ECDH-ES+A192KW", "ECDH-ES+A256KW"]
ENCS = ["A128GCM", "A192GCM", "A256GCM", "A128CBC-HS256", "A192CBC-HS384", "A256CBC-HS512"]


def key(file, use, alg=None):
    keys = [key for key in json.loads(Path(file).read_text())["keys"] if key["use"] == use]
    return jwk.JWK(**next(key for key in keys if alg is None or (key["kty"] == "RSA") == alg.startswith("RSA")))


def encrypt(payload, to, header):
    return jwe.JWE(payload, protected=header, recipient=to).serialize(compact=True)


def seal(body, own, to, alg, enc, claims):
    signer, signed = key(own, "sig"), jws.JWS(body)
    header = {
        "alg": "PS256" if signer["kty"] == "RSA" else "ES256",
        "kid": signer.thumbprint(),
        "iat": int(time.time()),
    }
    signed.add_signature(signer, protected=header | claims)
    header = {"alg": alg, "enc": enc, "cty": "JWT", "apu": "c2hvcA", "apv": "YXBp"}
    return encrypt(signed.serialize(compact=True), key(to, "enc", alg), header).encode()


def unseal(text, own, sender):
    outer, inner = jwe.JWE.from_jose_token(text.decode()), jws.JWS()
    outer.decrypt(key(own, "enc", outer.jose_header["alg"]))
    inner.deserialize(outer.payload.decode(), key(sender, "sig"))
    return outer.jose_header, inner.jose_header, inner.payload


def call(url):
    for alg in ALGS:
        for enc in ENCS:
            jti, aud = secrets.token_hex(16), key("api.pub", "enc", alg).thumbprint()
            claims = {"jti": jti, "aud": aud, "htm": "POST", "htu": "/pay?status=201"}
            sealed = seal(b"[10.10]", "shop.key", "api.pub", alg, enc, claims)
            answer = urlopen(Request(url + claims["htu"], sealed, {"content-type": "application/jose"})).read()
            header, claims, body = unseal(answer, "shop.key", "api.pub")
            assert (header["enc"], claims["rti"], claims["sts"]) == (enc, jti, 201)
            assert json.loads(body)["body"] == "[10.10]" and ["sealane-sender", "shop"] in json.loads(body)["headers"]
            print("ok", alg, enc)


class Partner(BaseHTTPRequestHandler):
    def do_POST(self):
        status, sent, fields = 200, self.rfile.read(int(self.headers["content-length"])), {}
        if self.path.startswith("/plain/"):
            status, answer = int(self.path[7:]), b'{"reason":"plain"}'
        elif self.path.startswith("/card"):
            answer, fields = gzip.compress(self.as_card_network(sent)), {"content-encoding": "gzip"}
        else:
            header, claims, body = unseal(sent, "api.key", "shop.pub")
            assert (claims["htm"], claims["htu"]) == ("POST", self.path)
            claims = {} if self.path == "/lax" else {"rti": claims["jti"], "sts": 200}
            body = b" ".join([body, header["alg"].encode(), header["enc"].encode()])
            answer = seal(body, "api.key", "shop.pub", header["alg"], header["enc"], claims)
        self.send_response(status)
        for name, value in (fields | {"content-length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def as_card_network(self, sent):
        ((member, text),) = json.loads(sent).items()
        opened = jwe.JWE()
        opened.deserialize(text, jwk.JWK.from_pem(Path("bank.pem").read_bytes()))
        seen = {"member": member, "body": opened.payload.decode(), "keyId": self.headers["keyId"]} | opened.jose_header
        to = jwk.JWK.from_pem(Path("client.crt").read_bytes())
        text = encrypt(json.dumps(seen), to, {"alg": "RSA-OAEP", "enc": "A256GCM", "cty": "JWT", "kid": "7"})
        return json.dumps({member.replace("Request", "Response"): text}, indent=2).encode("utf-8-sig")


if len(sys.argv) > 1:
    call(sys.argv[1])
else:
    server = HTTPServer(("127.0.0.1", 0), Partner)
    print(f"listening address=127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
    server.serve_forever()
