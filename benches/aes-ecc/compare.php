<?php
// Times examples/php, taking turns with the program that is named in the argument.

declare(strict_types=1);

namespace Sealane;

require __DIR__ . '/../../examples/php/AesEcc.php';

const ROUNDS = 5;

function median(array $values): float
{
    sort($values);
    return (float) $values[intdiv(count($values), 2)];
}

/** @return array{float, float} the median microseconds to seal and to open */
function timePhp(int $size): array
{
    $key = openssl_pkey_new(['private_key_type' => OPENSSL_KEYTYPE_EC, 'curve_name' => 'prime256v1']);
    [$secret, $body] = [str_repeat('7', 64), random_bytes($size)];
    $client = new Client('shop', $secret, openssl_pkey_get_public(openssl_pkey_get_details($key)['key']));
    $receiver = new Receiver(['shop' => $secret], $key);
    for ($end = hrtime(true) + 400_000_000; ($start = hrtime(true)) < $end;) {
        [$token, $envelope] = $client->seal('POST', '/pay', '', $body);
        $seal[] = (($sealed = hrtime(true)) - $start) / 1000;
        [, $opened] = $receiver->open($token, 'POST', '/pay', '', $envelope);
        $open[] = (hrtime(true) - $sealed) / 1000;
        $opened === $body || throw new \RuntimeException('the body came back changed');
    }
    return [median($seal), median($open)];
}

echo "| Body | PHP, µs | Sealane, µs | Times as fast |\n|---|---|---|---|\n";
foreach (['1 KiB' => 1 << 10, '1 MiB' => 1 << 20] as $label => $size) {
    $rounds = [];
    while (count($rounds) < ROUNDS) {
        $line = exec(escapeshellarg($argv[1]) . " $size") ?: throw new \RuntimeException("$argv[1] failed");
        $rounds[] = [...timePhp($size), ...array_map(floatval(...), explode(' ', $line))];
    }
    $times = array_map(fn (int $column): float => median(array_column($rounds, $column)), range(0, 3));
    $ratios = [$times[0] / $times[2], $times[1] / $times[3]];
    vprintf("| $label | %.0f / %.0f | %.0f / %.0f | %.1f / %.1f |\n", [...$times, ...$ratios]);
}
