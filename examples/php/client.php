<?php
// Sends one aes-ecc request, and prints the answer's status and body.

declare(strict_types=1);

namespace Sealane;

require __DIR__ . '/AesEcc.php';

function fail(string $message, int $exitCode = 1): never
{
    fwrite(STDERR, "$message\n");
    exit($exitCode);
}

if ($argc < 6) {
    fail('usage: php client.php NAME.secret GATEWAY.pem BASE_URL METHOD TARGET [JSON]', 2);
}
[, $secretFile, $keyFile, $base, $method, $target] = $argv;
$key = openssl_pkey_get_public("file://$keyFile") ?: fail("$keyFile: it is not a public key in PEM", 2);
$client = new Client(pathinfo($secretFile, PATHINFO_FILENAME), readSecret($secretFile), $key, (string) getenv('SERVICE'));

$headers = encodeHeaders([['content-type', 'application/json']]);
[$token, $envelope, $exchange] = $client->seal($method, $target, $headers, $argv[6] ?? '');
$isBodiless = in_array($method, ['GET', 'HEAD'], true);
$context = stream_context_create(['http' => [
    'method' => $method,
    'header' => [
        "Authorization: Bearer $token",
        "Sealane-Headers: $headers",
        $isBodiless ? 'Sealane-Envelope: ' . toUrl64($envelope) : 'Content-Type: application/json',
    ],
    'content' => $isBodiless ? '' : $envelope,
    'ignore_errors' => true,
    'follow_location' => 0,
]]);
$answer = @file_get_contents(rtrim($base, '/') . $target, false, $context);
if ($answer === false) {
    fail(error_get_last()['message']);
}

$status = (int) explode(' ', $http_response_header[0])[1];
$outer = [];
foreach (array_slice($http_response_header, 1) as $line) {
    [$name, $value] = explode(':', $line, 2);
    $outer[strtolower($name)] = trim($value);
}
try {
    $json = isset($outer['sealane-envelope']) ? fromUrl64($outer['sealane-envelope']) : $answer;
    $body = $exchange->openResponse($status, $outer['sealane-headers'] ?? '', $json);
    echo "$status\n$body";
} catch (Refusal $refusal) {
    // Anyone on the way can write a refusal, so the request may have run all the same.
    fail("no authentic answer (status $status): " . ($outer['sealane-error'] ?? $refusal->getMessage()));
}
