// Every HLS kernel of a build, in one translation unit.
#pragma once

#include "feed.cpp"
#include "write.cpp"

#define UNIT 0
#include "scan.cpp"
#undef UNIT

#if UNITS > 1
#define UNIT 1
#include "scan.cpp"
#undef UNIT
#endif

#if UNITS > 2
#define UNIT 2
#include "scan.cpp"
#undef UNIT
#endif
