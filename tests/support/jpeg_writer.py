"""Writes JPEGs that Pillow's encoder cannot: any sampling, tables and restart interval.

The coefficients are random, so the files are not pictures of anything, but they are valid.
"""

import struct

import numpy as np

AC_SYMBOLS = [0x00, 0xF0, *(run << 4 | size for size in range(1, 11) for run in range(16))]


def _table(symbols, lengths):
    """The DHT payload and the code words for symbols with the given sorted code lengths."""
    codes, code, previous = {}, 0, lengths[0]
    for symbol, length in zip(symbols, lengths, strict=True):
        code <<= length - previous
        codes[symbol], code, previous = f"{code:0{length}b}", code + 1, length
    return bytes(lengths.count(length) for length in range(1, 17)) + bytes(symbols), codes


def _random_table(rng, symbols, style):
    if style == "long":  # Codes of 11 bits and more, far from the end of the code space.
        lengths = rng.integers(11, 17, len(symbols)).tolist()
    elif style == "flat":
        lengths = [8] * len(symbols)
    else:
        lengths = [1, 2]  # Split leaves of the code tree at random; one stays unused.
        lengths.append(2)
        while len(lengths) <= len(symbols):
            splittable = [i for i, length in enumerate(lengths) if length < 16]
            lengths += [lengths.pop(rng.choice(splittable)) + 1] * 2
        lengths = sorted(lengths)[:-1]
    return _table(rng.permutation(symbols).tolist(), sorted(lengths))


def _coefficient(codes, run, value):
    size = abs(value).bit_length()
    bits = f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""
    return codes[run << 4 | size] + bits


def _segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def write(
    height,
    width,
    sampling=((1, 1),) * 3,
    *,
    restart_interval=0,
    style="random",
    table_ids=(0, 1, 1),
    wide_quant=False,
    density=0.2,
    amplitude=40,
    padding="1",
    fill_bytes=0,
    trailing_restart=False,
    seed=0,
):
    """`sampling` has the (columns, rows) of blocks in an MCU for each component."""
    rng = np.random.default_rng(seed)
    count, table_ids = len(sampling), table_ids[: len(sampling)]
    file = b"\xff\xd8"
    codes = {}
    for number in sorted(set(table_ids)):
        quant = rng.integers(1, 6, 64).astype(">u2" if wide_quant else "u1")
        file += _segment(0xDB, bytes([wide_quant << 4 | number]) + quant.tobytes())
        for kind, symbols in enumerate([list(range(12)), AC_SYMBOLS]):
            payload, codes[kind, number] = _random_table(rng, symbols, style)
            file += _segment(0xC4, bytes([kind << 4 | number]) + payload)
    frame = b"".join(bytes([i + 1, h << 4 | v, table_ids[i]]) for i, (h, v) in enumerate(sampling))
    file += _segment(0xC1, struct.pack(">BHHB", 8, height, width, count) + frame)
    if restart_interval:
        file += _segment(0xDD, struct.pack(">H", restart_interval))
    scan = b"".join(bytes([i + 1, number * 17]) for i, number in enumerate(table_ids))
    file += _segment(0xDA, bytes([count]) + scan + b"\0\x3f\0")

    sampling = sampling if count > 1 else [(1, 1)]
    columns, rows = np.max(sampling, axis=0).tolist()
    mcus = -(-height // (8 * rows)) * -(-width // (8 * columns))
    components = [i for i, (h, v) in enumerate(sampling) for _ in range(h * v)]
    for number, first in enumerate(range(0, mcus, restart_interval or mcus)):
        bits, previous = [], [0] * count
        for component in components * min(restart_interval or mcus, mcus - first):
            dc_codes, ac_codes = (codes[kind, table_ids[component]] for kind in (0, 1))
            dc = int(rng.integers(-150, 150))
            bits.append(_coefficient(dc_codes, 0, dc - previous[component]))
            previous[component], last = dc, 0
            for at in (1 + np.flatnonzero(rng.random(63) < density)).tolist():
                zero_runs, run = divmod(at - last - 1, 16)
                value = int(rng.integers(1, amplitude)) * (1 if rng.random() < 0.5 else -1)
                bits.append(ac_codes[0xF0] * zero_runs + _coefficient(ac_codes, run, value))
                last = at
            bits.append(ac_codes[0] if last < 63 else "")
        stream = "".join(bits)
        stream += padding * (-len(stream) % 8)
        file += int(stream, 2).to_bytes(len(stream) // 8).replace(b"\xff", b"\xff\0")
        file += b"\xff" * fill_bytes
        if restart_interval and (trailing_restart or first + restart_interval < mcus):
            file += bytes([0xFF, 0xD0 + number % 8])
    return file + b"\xff\xd9"
