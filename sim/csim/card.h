/* A simulated card: the HLS source, linked to the Verilated sorter as v++ would link them.
 * Pointers are 64-byte aligned, and `banks` has one for each lane. A card takes one thread at a time. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void *card_open(void);
void card_close(void *card);

/* The build's parameters, as an xclbin carries them. */
const char *card_build(void);

/* Runs one pass. Returns NULL, or what went wrong, which stays valid until the card's next call.
 * The sorter's two clock counts mean nothing here, since the C++ has no clock. */
const char *card_pass(void *card, const void *job, const void *const *banks, void *results);

/* Runs the feeder and the scan units alone, and records what the sorter would be sent. Each unit's
 * array in `beats` needs 16 parts for each beat, the end beat included. */
const char *card_trace(void *card, const void *job, const void *const *banks, uint32_t *settings,
                       uint32_t *const *beats);

#ifdef __cplusplus
}
#endif
