"""Writes JPEGs that Pillow's encoder cannot: any sampling, tables, restart interval and scans.

The coefficients are random, so the files are not pictures of anything, but they are valid.
"""

import itertools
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


def _stuffed(bits, padding="1"):
    stream = "".join(bits)
    stream += padding * (-len(stream) % 8)
    return int(stream, 2).to_bytes(len(stream) // 8, "big").replace(b"\xff", b"\xff\0")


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
        file += _stuffed(bits, padding) + b"\xff" * fill_bytes
        if restart_interval and (trailing_restart or first + restart_interval < mcus):
            file += bytes([0xFF, 0xD0 + number % 8])
    return file + b"\xff\xd9"


def _random_script(rng, count):
    """Scans as (components, first, last, high bit, low bit), in any order that is allowed."""
    known, script = np.full((count, 64), -1), []  # the lowest bit so far
    while known.any():
        has_dc = known[:, :1] >= 0
        open_places = np.argwhere((known != 0) & (has_dc | (np.arange(64) == 0)))
        component, first = rng.choice(open_places).tolist()
        if known[component, 0] and rng.random() < 0.3:
            first = 0
        last, high, components = first, int(known[component, first]), [component]
        if not first:
            alike = np.flatnonzero(known[:, 0] == high).tolist()
            components = [c for c in alike if c == component or rng.random() < 0.6]
        while first > 1 and known[component, first - 1] == high and rng.random() < 0.98:
            first -= 1
        while 0 < last < 63 and known[component, last + 1] == high and rng.random() < 0.98:
            last += 1
        low = high - 1 if high > 0 else int(rng.integers(4))
        known[components, first : last + 1] = low
        script.append((components, first, last, max(high, 0), low))
    return script


def _code_dc(blocks, codes, refines, low):
    previous = {}
    for component, block in blocks:
        value = block[0] >> low
        difference, previous[component] = value - previous.get(component, 0), value
        yield str(value & 1) if refines else _coefficient(codes[component], 0, difference)


def _code_ac(blocks, codes, refines, low, band):
    ended, held = 0, ""  # the blocks of an end-of-band run, and their correction bits

    def end_run():
        return codes[ended.bit_length() - 1 << 4] + f"{ended:b}"[1:] + held if ended else ""

    for _, block in blocks:
        values = [int(value / (1 << low)) for value in block[band]]
        new = [k for k, value in enumerate(values) if value and not (refines and abs(value) > 1)]
        zeros, corrections = 0, ""
        for k, value in enumerate(values):
            if k in new or (not value and zeros == 15 and new and k < new[-1]):
                yield end_run() + _coefficient(codes, zeros, value) + corrections
                ended, held, zeros, corrections = 0, "", 0, ""
            elif value:
                corrections += str(value & 1)
            else:
                zeros += 1
        if zeros or corrections:
            ended, held = ended + 1, held + corrections
    yield end_run()


def write_progressive(
    height, width, sampling=((1, 1),) * 3, *, restarts=(0,), style="random", fill_bytes=0, seed=0
):
    """With a random script. Each scan has new tables, and one of the intervals in `restarts`."""
    rng, count = np.random.default_rng(seed), len(sampling)
    frame = b"".join(bytes([i + 1, h << 4 | v, 0]) for i, (h, v) in enumerate(sampling))
    file = b"\xff\xd8" + _segment(0xDB, b"\0" + rng.integers(1, 4, 64, np.uint8).tobytes())
    file += _segment(0xC2, struct.pack(">BHHB", 8, height, width, count) + frame)
    sampling = sampling if count > 1 else [(1, 1)]
    most_wide, most_high = np.max(sampling, axis=0).tolist()

    def grid(wide=1, high=1):
        return -(-height * high // (8 * most_high)), -(-width * wide // (8 * most_wide))

    planes = []
    for wide, high in sampling:
        shape = grid()[0] * high, grid()[1] * wide
        density = rng.choice([0, 0, 0.03, 0.3, 1], (*shape, 1))
        values = rng.integers(1, 1 << rng.integers(1, 6, (*shape, 64)))
        values *= rng.choice([-1, 1], values.shape) * (rng.random(values.shape) < density)
        planes.append(values.tolist())

    for components, first, last, high_bit, low in _random_script(rng, count):
        codes, numbers = {}, rng.permutation(4).tolist()
        symbols = [*AC_SYMBOLS[:82], *range(0x10, 0xF0, 0x10)] if first else list(range(12))
        for c in components:
            payload, codes[c] = _random_table(rng, symbols, style)
            file += _segment(0xC4, bytes([(first > 0) << 4 | numbers[c]]) + payload)
        interval = int(rng.choice(restarts))
        scan = b"".join(bytes([c + 1, numbers[c] * 17]) for c in components)
        scan = bytes([len(components), *scan, first, last, high_bit << 4 | low])
        file += _segment(0xDD, struct.pack(">H", interval)) + _segment(0xDA, scan)

        shapes = {c: sampling[c] if len(components) > 1 else (1, 1) for c in components}
        mcus = [
            [
                (c, planes[c][y * high + row][x * wide + column])
                for c, (wide, high) in shapes.items()
                for row, column in np.ndindex(high, wide)
            ]
            for y, x in np.ndindex(
                grid() if len(components) > 1 else grid(*sampling[components[0]])
            )
        ]
        for number, at in enumerate(range(0, len(mcus), interval or len(mcus))):
            blocks = itertools.chain(*mcus[at:][: interval or None])
            if first:
                bits = _code_ac(blocks, codes[components[0]], high_bit, low, slice(first, last + 1))
            else:
                bits = _code_dc(blocks, codes, high_bit, low)
            file += bytes([0xFF, 0xD0 + (number - 1) % 8]) * (number > 0)
            file += _stuffed(bits) + b"\xff" * fill_bytes
    return file + b"\xff\xd9"
