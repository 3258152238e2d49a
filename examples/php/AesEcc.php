<?php
// Sealane's aes-ecc profile, for PHP 8.2 with its OpenSSL extension alone. docs/envelopes.md has the bytes.

declare(strict_types=1);

namespace Sealane;

const SKEW = 60;
const MAX_TOKEN_LIFE = 300;
// What precedes a P-256 point in a SubjectPublicKeyInfo.
const SPKI_PREFIX = '3059301306072a8648ce3d020106082a8648ce3d030107034200';

/** The message is a code such as "tampered"; the exception's code is the HTTP status. */
final class Refusal extends \RuntimeException
{
}

function readSecret(string $path): string
{
    $text = (string) file_get_contents($path);
    // Windows tools write a byte order mark, or UTF-16. The secrets that Sealane makes are ASCII.
    $text = trim(str_replace(["\0", "\r"], '', preg_replace('/^(\xEF\xBB\xBF|\xFF\xFE|\xFE\xFF)/', '', $text)));
    return strlen($text) >= 32 ? $text : throw new \RuntimeException("$path: a secret has 32 bytes or more");
}

function toUrl64(string $bytes): string
{
    return rtrim(strtr(base64_encode($bytes), '+/', '-_'), '=');
}

function fromUrl64(string $text): string
{
    return (string) base64_decode(strtr($text, '-_', '+/'), true);
}

/** Joins fields, each after its length. */
function join(string ...$fields): string
{
    return implode(array_map(fn (string $field): string => pack('N', strlen($field)) . $field, $fields));
}

/** @param list<array{string, string}> $pairs ASCII names and values */
function encodeHeaders(array $pairs): string
{
    return toUrl64(json_encode($pairs, JSON_THROW_ON_ERROR));
}

/** @return list<string> the decoded members of an envelope */
function members(string $json, string ...$names): array
{
    $envelope = json_decode(str_starts_with($json, "\u{feff}") ? substr($json, 3) : $json, true, 2);
    return array_map(function (string $name) use ($envelope): string {
        $bytes = is_string($envelope[$name] ?? null) ? base64_decode($envelope[$name], true) : false;
        return $bytes === false ? throw new Refusal('malformed', 400) : $bytes;
    }, $names);
}

/** The keys of one request and its response. */
final class Exchange
{
    private string $requestMac = '';

    public function __construct(#[\SensitiveParameter] private string $material, private string $service)
    {
    }

    /** @param list<string> $head what the MAC covers before the iv */
    public function seal(string $direction, array $head, #[\SensitiveParameter] string $body): array
    {
        [$cipherKey, $macKey] = $this->keys($direction);
        $iv = random_bytes(16);
        $ciphertext = openssl_encrypt($body, 'aes-128-cbc', $cipherKey, OPENSSL_RAW_DATA, $iv);
        $hmac = $this->mac($direction, $macKey, [...$head, $iv, $ciphertext]);
        return array_map(base64_encode(...), compact('ciphertext', 'iv', 'hmac'));
    }

    /** Nothing is decrypted before the MAC is found right. */
    public function open(string $direction, array $head, string $ciphertext, string $iv, string $hmac): string
    {
        [$cipherKey, $macKey] = $this->keys($direction);
        $isRight = hash_equals($this->mac($direction, $macKey, [...$head, $iv, $ciphertext]), $hmac);
        $body = $isRight && strlen($iv) === 16
            ? openssl_decrypt($ciphertext, 'aes-128-cbc', $cipherKey, OPENSSL_RAW_DATA, $iv)
            : false;
        return $body === false ? throw new Refusal('tampered', 400) : $body;
    }

    public function sealResponse(int $status, string $headers, string $body): string
    {
        return json_encode($this->seal('response', ["$status", $headers], $body), JSON_UNESCAPED_SLASHES);
    }

    public function openResponse(int $status, string $headers, string $json): string
    {
        return $this->open('response', ["$status", $headers], ...members($json, 'ciphertext', 'iv', 'hmac'));
    }

    private function keys(string $direction): array
    {
        $keys = hash_hkdf('sha256', $this->material, 48, "sealane/1 aes-ecc $direction" . join($this->service));
        return [substr($keys, 0, 16), substr($keys, 16)];
    }

    /** A response's MAC begins with its request's. */
    private function mac(string $direction, #[\SensitiveParameter] string $key, array $fields): string
    {
        if ($direction === 'request') {
            return $this->requestMac = hash_hmac('sha256', join(...$fields), $key, true);
        }
        return hash_hmac('sha256', join($this->requestMac, ...$fields), $key, true);
    }
}

final class Client
{
    public function __construct(
        private string $name,
        #[\SensitiveParameter] private string $secret,
        private \OpenSSLAsymmetricKey $gatewayKey,
        private string $service = '',
    ) {
    }

    /** @return array{string, string, Exchange} the token, the envelope, and what opens the response */
    public function seal(string $method, string $target, string $headers, #[\SensitiveParameter] string $body): array
    {
        $now = time();
        $claims = ['iss' => $this->name, 'iat' => $now, 'exp' => $now + 60, 'nonce' => bin2hex(random_bytes(16))];
        $signed = toUrl64('{"alg":"HS256","typ":"JWT"}') . '.' . toUrl64(json_encode($claims, JSON_THROW_ON_ERROR));
        $token = $signed . '.' . toUrl64(hash_hmac('sha256', $signed, $this->secret, true));

        $fresh = openssl_pkey_new(['private_key_type' => OPENSSL_KEYTYPE_EC, 'curve_name' => 'prime256v1']);
        ['x' => $x, 'y' => $y] = openssl_pkey_get_details($fresh)['ec'];
        // PHP drops a coordinate's leading zeros.
        $point = "\x04" . str_pad($x, 32, "\0", STR_PAD_LEFT) . str_pad($y, 32, "\0", STR_PAD_LEFT);
        $agreed = openssl_pkey_derive($this->gatewayKey, $fresh)
            ?: throw new \RuntimeException("the gateway's key is not a P-256 key");
        $exchange = new Exchange($agreed . $this->secret, $this->service);
        $envelope = $exchange->seal('request', [$token, $method, $target, $headers, $point], $body);
        $envelope['ep_pubkey'] = base64_encode($point);
        return [$token, json_encode($envelope, JSON_UNESCAPED_SLASHES), $exchange];
    }
}

final class Receiver
{
    /** @param array<string, string> $secrets by the peer's name */
    public function __construct(
        #[\SensitiveParameter] private array $secrets,
        private \OpenSSLAsymmetricKey $ownKey,
        private string $service = '',
    ) {
    }

    /**
     * The caller must still make the replay check on the claims `iss` and `nonce`.
     *
     * @return array{array, string, Exchange} the token's claims, the body, and what seals the response
     */
    public function open(string $token, string $method, string $target, string $headers, string $json): array
    {
        $claims = $this->verify($token);
        [$point, $ciphertext, $iv, $hmac] = members($json, 'ep_pubkey', 'ciphertext', 'iv', 'hmac');
        $spki = strlen($point) === 65 ? hex2bin(SPKI_PREFIX) . $point : $point;
        $pem = "-----BEGIN PUBLIC KEY-----\n" . chunk_split(base64_encode($spki), 64, "\n") . '-----END PUBLIC KEY-----';
        // OpenSSL checks that the point is on the curve.
        $fresh = str_starts_with(bin2hex($spki), SPKI_PREFIX) ? openssl_pkey_get_public($pem) : false;
        $agreed = ($fresh ? openssl_pkey_derive($fresh, $this->ownKey) : false) ?: throw new Refusal('tampered', 400);
        $exchange = new Exchange($agreed . $this->secrets[$claims['iss']], $this->service);
        $body = $exchange->open('request', [$token, $method, $target, $headers, $point], $ciphertext, $iv, $hmac);
        return [$claims, $body, $exchange];
    }

    private function verify(string $token): array
    {
        $parts = explode('.', $token ?: throw new Refusal('token-missing', 401));
        [$header, $claims] = array_map(fn (int $at): mixed => json_decode(fromUrl64($parts[$at] ?? ''), true), [0, 1]);
        $secret = is_string($claims['iss'] ?? null) ? $this->secrets[$claims['iss']] ?? null : null;
        if (
            count($parts) !== 3 || $secret === null || ($header['alg'] ?? null) !== 'HS256' || isset($header['crit'])
            || !hash_equals(toUrl64(hash_hmac('sha256', "$parts[0].$parts[1]", $secret, true)), $parts[2])
            || !is_int($claims['iat'] ?? null) || !is_int($claims['exp'] ?? null) || !is_string($claims['nonce'] ?? null)
            || $claims['exp'] < $claims['iat'] || $claims['exp'] - $claims['iat'] > MAX_TOKEN_LIFE
        ) {
            throw new Refusal('token-invalid', 401);
        }
        return match (true) {
            $claims['iat'] > time() + SKEW => throw new Refusal('clock-skew', 401),
            $claims['exp'] < time() - SKEW => throw new Refusal('token-expired', 401),
            default => $claims,
        };
    }
}
