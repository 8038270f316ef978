"""Making Numba compile for a lesser CPU than this one."""

_AVX2 = "+64bit,+sse2,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2"
FEATURES = {
    "avx512-vnni": _AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni",
    "avx-vnni": _AVX2 + ",+avxvnni",
    "avx2": _AVX2,
    "portable": "",
}


def narrowed(path):
    """The environment in which a new process takes the named x86 path."""
    return {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": FEATURES[path]}
