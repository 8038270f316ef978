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
    levels: int = 127  # query codes stay within this
    bias: int = 0  # taken from every unsigned byte before it is multiplied


PATHS = (
    Path("avx512-vnni", frozenset({"avx512vnni", "avx512bw"}), 16, 8),
    Path("avx-vnni", frozenset({"avxvnni"}), 8, 2),
    Path("avx2", frozenset({"avx2"}), 8, 2, levels=64),  # pmaddubsw saturates beyond 2·255·64
    Path("arm-dot", frozenset({"dotprod"}), 4, 2, bias=128),  # sdot takes signed bytes only
    Path("portable", frozenset(), 4, 1),
)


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


def emit_products(builder: Any, path: Path, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Emit one register's step of `path`."""
    if path.name.endswith("vnni"):
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * path.lanes}", sums.type, sums, unsigned, signed)
    if path.name == "arm-dot":
        flipped = builder.xor(unsigned, ir.Constant(unsigned.type, [-128] * 16))
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, flipped, signed)
    if path.name == "avx2":
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", _vector(16, 16), unsigned, signed)
        ones = ir.Constant(pairs.type, [1] * 16)
        return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, ones))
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


@intrinsic
def add_outer(_: Any, tile: Any, first: Any, second: Any, queries: Any) -> Any:
    """One step of a matrix product. `first` and `second` each hold four bytes of 16 rows, and `queries`
    points at four codes, as one word, of each query. Query q's sums are `tile[2q]` and `tile[2q + 1]`."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, args[0])
        for query in range(tile.count // 2):
            word = builder.load(builder.gep(args[3], [I32(query)]))
            signed = builder.bitcast(spread(builder, word, 16), args[1].type)
            for block in (0, 1):
                sums[2 * query + block] = _products(builder, sums[2 * query + block], args[1 + block], signed)
        return cgutils.pack_array(builder, sums)

    return tile(tile, first, second, queries), emit


@intrinsic
def store_tile(_: Any, where: Any, tile: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, args: Any) -> None:
        for i, sums in enumerate(cgutils.unpack_tuple(builder, args[1])):
            builder.store(
                sums, builder.bitcast(builder.gep(args[0], [I32(16 * i)]), sums.type.as_pointer()), 4
            )

    return types.void(where, tile), emit


@intrinsic
def transpose(_: Any, source: Any, stride: Any, target: Any) -> Any:
    """Read 16 words from each of 16 rows, `stride` bytes apart, and write them column by column."""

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
                builder.store(words, at(args[2], I32(64 * (left + column) + 4 * top)), 1)

    return types.void(source, types.int64, target), emit
