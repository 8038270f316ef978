"""The two steps of a scan that depend on the CPU: multiplying bytes, and turning a tile on its side."""

import platform
from itertools import product
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from facesieve.native.memory import I32, call
from facesieve.native.vector import VectorType, shuffle, spread


class Path(NamedTuple):
    """One way to add, in each 32-bit lane, four products of an unsigned byte and a signed one."""

    name: str
    needs: frozenset[str]  # LLVM's names for CPU features
    lanes: int  # 32-bit lanes in a register
    queries: int  # a batch takes 32 rows by this many queries at once, filling half the registers with sums
    byte_rate: int  # roughly how many products of 8-bit codes a core takes in a nanosecond
    nibble_rate: int  # and of 4-bit codes
    levels: int = 127  # query codes for 8-bit rows stay within this
    bias: int = 0  # taken from every unsigned byte before it is multiplied


PATHS = (
    Path("avx512-vnni", frozenset({"avx512vnni", "avx512bw"}), 16, 8, 300, 300),
    Path("avx-vnni", frozenset({"avxvnni"}), 8, 2, 150, 150),
    Path("avx2", frozenset({"avx2"}), 8, 2, 45, 75, levels=64),  # pmaddubsw saturates beyond 2·255·64
    Path("arm-dot", frozenset({"dotprod"}), 4, 2, 70, 70, bias=128),  # sdot takes signed bytes only
    Path("portable", frozenset(), 4, 1, 12, 12),
)
NIBBLE_STEPS = 4  # of eight codes each. AVX2 sums so many in 16 bits: 4·2·2·15·127 is below 2**15.


def _features() -> set[str]:
    """What Numba compiles for: the host's features, unless NUMBA_CPU_FEATURES narrows them."""
    listed = config.CPU_FEATURES
    if listed is None:
        listed = binding.get_host_cpu_features().flatten()
    features = {name[1:] for name in listed.split(",") if name.startswith("+")}
    if platform.machine() == "x86_64" and not config.ENABLE_AVX:
        return set()
    return features


PATH = next(path for path in PATHS if path.needs <= _features())


def _vector(bits: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(bits), lanes)


def _emit_pairs(builder: Any, unsigned: Any, signed: Any) -> Any:
    """AVX2's first step: sums of two products, in 16 bits."""
    return call(builder, "llvm.x86.avx2.pmadd.ub.sw", _vector(16, 16), unsigned, signed)


def _emit_widened(builder: Any, sums: Any, pairs: Any) -> Any:
    """AVX2's second step: add each two of those to a 32-bit sum."""
    ones = ir.Constant(pairs.type, [1] * 16)
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, ones))


def emit_products(builder: Any, path: Path, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Emit one register's step of `path`."""
    if path.name.endswith("vnni"):
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * path.lanes}", sums.type, sums, unsigned, signed)
    if path.name == "arm-dot":
        flipped = builder.xor(unsigned, ir.Constant(unsigned.type, [-128] * 16))
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, flipped, signed)
    if path.name == "avx2":
        return _emit_widened(builder, sums, _emit_pairs(builder, unsigned, signed))
    # Even bytes, then odd ones, as 16-bit pairs: the shape that compilers know as a multiply-add.
    words, wide = _vector(16, 2 * path.lanes), _vector(32, 2 * path.lanes)
    eight = ir.Constant(words, [8] * words.count)
    a, b = builder.bitcast(unsigned, words), builder.bitcast(signed, words)
    for x, y in ((builder.shl(a, eight), builder.shl(b, eight)), (a, b)):
        x, y = builder.lshr(x, eight), builder.ashr(y, eight)
        products = builder.mul(builder.sext(x, wide), builder.sext(y, wide))
        even, odd = (shuffle(builder, products, products, range(at, words.count, 2)) for at in (0, 1))
        sums = builder.add(sums, builder.add(even, odd))
    return sums


def _split(builder: Any, vector: Any, size: int) -> list[Any]:
    return [
        shuffle(builder, vector, vector, range(at, at + size)) for at in range(0, vector.type.count, size)
    ]


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def _products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    registers = zip(
        _split(builder, sums, PATH.lanes),
        _split(builder, unsigned, 4 * PATH.lanes),
        _split(builder, signed, 4 * PATH.lanes),
        strict=True,
    )
    return _join(builder, [emit_products(builder, PATH, *operands) for operands in registers])


@intrinsic
def add_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """16 sums, each plus the products of its four bytes of `unsigned` (less the bias) and of `signed`."""
    return sums(sums, unsigned, signed), lambda _, builder, __, args: _products(builder, *args)


@intrinsic(prefer_literal=True)
def zero_tile(_: Any, count: Any) -> Any:
    """A tuple of a constant number of vectors of 16 sums. They stay in registers."""
    tile = types.UniTuple(VectorType(types.int32, 16), count.literal_value)
    return tile(count), lambda context, *_: context.get_constant_null(tile)


def _query_word(builder: Any, queries: Any, stride: Any, query: int, word: int, lanes: int) -> Any:
    """Emit four codes of one query, repeated in every 32-bit lane."""
    row = builder.gep(queries, [builder.mul(stride, stride.type(query))])
    codes = builder.load(builder.gep(builder.bitcast(row, I32.as_pointer()), [I32(word)]), align=1)
    return builder.bitcast(spread(builder, codes, lanes), _vector(8, 4 * lanes))


@intrinsic
def add_outer(_: Any, tile: Any, first: Any, second: Any, queries: Any, _stride: Any) -> Any:
    """One step of a matrix product. `first` and `second` each hold four bytes of 16 rows. `queries` points at
    four codes of the first query, and the next one's are a stride on. Query q has `tile[2q]` and the next."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, args[0])
        for query in range(tile.count // 2):
            signed = _query_word(builder, args[3], args[4], query, 0, 16)
            for block in (0, 1):
                sums[2 * query + block] = _products(builder, sums[2 * query + block], args[1 + block], signed)
        return cgutils.pack_array(builder, sums)

    return tile(tile, first, second, queries, types.int64), emit


@intrinsic
def add_nibbles(_: Any, tile: Any, codes: Any, queries: Any, _stride: Any) -> Any:
    """`add_outer` for the next 32 coarse codes of a strip, as the sketch has them."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        tile_values, strip, first_query, stride = args
        register = _vector(8, 4 * PATH.lanes)
        strip = builder.bitcast(strip, register.as_pointer())
        vectors = cgutils.unpack_tuple(builder, tile_values)
        across = 32 // PATH.lanes  # registers that hold one word of each row
        flat = [part for vector in vectors for part in _split(builder, vector, PATH.lanes)]
        sums = [flat[at : at + across] for at in range(0, len(flat), across)]  # by query, then by register
        pairs = [[ir.Constant(_vector(16, 16), None)] * across for _ in sums]

        for step, half in product(range(NIBBLE_STEPS), (0, 1)):
            words = [
                _query_word(builder, first_query, stride, q, 2 * step + half, PATH.lanes)
                for q in range(len(sums))
            ]
            for place in range(across):
                packed = builder.load(builder.gep(strip, [I32(step * across + place)]), align=1)
                nibbles = _emit_nibbles(builder, packed, upper=half == 0)
                for query, word in enumerate(words):
                    if PATH.name == "avx2":
                        pairs[query][place] = builder.add(
                            pairs[query][place], _emit_pairs(builder, nibbles, word)
                        )
                    else:
                        sums[query][place] = emit_products(builder, PATH, sums[query][place], nibbles, word)
        if PATH.name == "avx2":
            for query, place in product(range(len(sums)), range(across)):
                sums[query][place] = _emit_widened(builder, sums[query][place], pairs[query][place])

        halves = [half for own in sums for half in (own[: across // 2], own[across // 2 :])]
        return cgutils.pack_array(builder, [_join(builder, half) for half in halves])

    return tile(tile, codes, queries, types.int64), emit


def _emit_nibbles(builder: Any, packed: Any, upper: bool) -> Any:
    """Emit one half of each byte, plus the bias that the path takes off again."""

    def each(number: int) -> Any:
        return ir.Constant(packed.type, [number] * packed.type.count)

    nibbles = builder.lshr(packed, each(4)) if upper else builder.and_(packed, each(15))
    return builder.xor(nibbles, each(-PATH.bias))


@intrinsic
def store_tile(_: Any, where: Any, tile: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        for i, sums in enumerate(cgutils.unpack_tuple(builder, args[1])):
            builder.store(
                sums, builder.bitcast(builder.gep(args[0], [I32(16 * i)]), sums.type.as_pointer()), 4
            )

    return types.void(where, tile), emit


@intrinsic
def weigh_tile(_: Any, where: Any, tile: Any, _weight: Any, _adding: Any) -> Any:
    """Write each sum times a weight, as float32: or if `adding`, add that to what is there."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        floats = ir.VectorType(ir.FloatType(), 16)
        places = builder.bitcast(args[0], floats.as_pointer())
        weight = spread(builder, args[2], 16)
        vectors = [builder.sitofp(sums, floats) for sums in cgutils.unpack_tuple(builder, args[1])]
        with builder.if_else(args[3]) as (adding, writing):
            with adding:
                for i, sums in enumerate(vectors):
                    place = builder.gep(places, [I32(i)])
                    earlier = builder.load(place, align=4)
                    builder.store(
                        call(builder, "llvm.fmuladd.v16f32", floats, sums, weight, earlier), place, 4
                    )
            with writing:
                for i, sums in enumerate(vectors):
                    builder.store(builder.fmul(sums, weight), builder.gep(places, [I32(i)]), 4)

    return types.void(where, tile, types.float32, types.boolean), emit


@intrinsic
def transpose(_: Any, source: Any, stride: Any, target: Any) -> Any:
    """Read 16 words from each of 16 rows, `stride` bytes apart, and write them column by column, with 128
    added to every byte."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        size = PATH.lanes
        register = _vector(32, size).as_pointer()

        def at(base: Any, *offsets: Any) -> Any:
            for offset in offsets:
                base = builder.gep(base, [offset])
            return builder.bitcast(base, register)

        for top, left in product(range(0, 16, size), repeat=2):  # squares of one register a side
            starts = [builder.mul(args[1], args[1].type(top + row)) for row in range(size)]
            square = [builder.load(at(args[0], start, I32(4 * left)), align=1) for start in starts]
            for bit in (1 << shift for shift in range(size.bit_length() - 1)):
                # Swap this bit of the row's number with the same bit of the lane's.
                picks = [size + lane - bit if lane & bit else lane for lane in range(size)]
                for row in (row for row in range(size) if not row & bit):
                    a, b = square[row], square[row + bit]
                    square[row] = shuffle(builder, a, b, picks)
                    square[row + bit] = shuffle(builder, a, b, [pick + bit for pick in picks])
            for column, words in enumerate(square):
                unsigned = builder.xor(words, ir.Constant(words.type, [0x80808080 - 2**32] * size))
                builder.store(unsigned, at(args[2], I32(64 * (left + column) + 4 * top)), 1)

    return types.void(source, types.int64, target), emit
