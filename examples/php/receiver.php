<?php
// Takes aes-ecc requests, and answers with what it got. NONCES is a folder that only this service can write to.
//
//     KEY=api.pem PEERS=peers NONCES=nonces php -S 127.0.0.1:8443 receiver.php

declare(strict_types=1);

namespace Sealane;

require __DIR__ . '/AesEcc.php';

/** Creating a file is the atomic step. A service on several machines needs a shared store, such as Redis's SET NX. */
function checkReplay(string $folder, array $claims): void
{
    $path = "$folder/" . hash('sha256', join($claims['iss'], $claims['nonce']));
    if (!@fopen($path, 'x')) {
        throw file_exists($path) ? new Refusal('replayed', 409) : new Refusal('replay-store-unavailable', 503);
    }
    // A file goes only when its token can no longer be in date.
    foreach (random_int(0, 999) === 0 ? glob("$folder/*") : [] as $old) {
        if ((@filemtime($old) ?: PHP_INT_MAX) < time() - MAX_TOKEN_LIFE - 3 * SKEW) {
            @unlink($old);
        }
    }
}

$secrets = [];
foreach (glob(getenv('PEERS') . '/*.secret') as $path) {
    $secrets[pathinfo($path, PATHINFO_FILENAME)] = readSecret($path);
}
$key = openssl_pkey_get_private('file://' . getenv('KEY')) ?: throw new \RuntimeException('KEY is no private key in PEM');
$nonces = getenv('NONCES') ?: throw new \RuntimeException('NONCES must name a folder');
[$method, $target] = [$_SERVER['REQUEST_METHOD'], $_SERVER['REQUEST_URI']];

header('Cache-Control: no-store, no-transform');
try {
    [$claims, $body, $exchange] = (new Receiver($secrets, $key, (string) getenv('SERVICE')))->open(
        preg_replace('/^Bearer +/i', '', $_SERVER['HTTP_AUTHORIZATION'] ?? ''),
        $method,
        $target,
        $_SERVER['HTTP_SEALANE_HEADERS'] ?? '',
        fromUrl64($_SERVER['HTTP_SEALANE_ENVELOPE'] ?? '') ?: file_get_contents('php://input'),
    );
    checkReplay($nonces, $claims);
} catch (Refusal $refusal) {
    header('Sealane-Error: ' . $refusal->getMessage(), true, $refusal->getCode());
    header('Content-Type: application/problem+json');
    exit(json_encode(['status' => $refusal->getCode(), 'code' => $refusal->getMessage()]));
}

// Your own handling goes here.
$answer = json_encode(['from' => $claims['iss'], ...compact('method', 'target', 'body')], JSON_INVALID_UTF8_SUBSTITUTE);

$envelope = $exchange->sealResponse(200, '', $answer);
header($method === 'HEAD' ? 'Sealane-Envelope: ' . toUrl64($envelope) : 'Content-Type: application/json');
echo $envelope;
