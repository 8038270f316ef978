// The feeder reads a job from HBM. It sends the settings to the sorter, and the rest to every scan unit.
#include "checksum.h"
#include "config.h"

using JobFifo = hls::stream<uint32_t, 64>;
using UnitFifo = hls::stream<uint32_t, 8>;
using CountFifo = hls::stream<uint32_t, 2>;

constexpr int HEADER_PARTS = sizeof(Header) / sizeof(uint32_t);

// The first part of the buffer says how many follow, so the rest is one run of bursts.
static void read_job(const uint32_t *job, JobFifo &parts, Link<64> &job_sum) {
  const uint32_t length = job[0];
  Checksum checksum;
  checksum.add(length);
read_parts:
  for (uint32_t i = 0; i < length; i++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=48 max=32768
    const uint32_t part = job[1 + i];
    parts.write(part);
    checksum.add(part);
  }
  send<64>(job_sum, checksum.value(), true);
}

// Cuts the mask, 32 rows a part, into one part for each round, with a bit for each lane.
static void deal_mask(const Header &header, JobFifo &parts, UnitFifo &common) {
#pragma HLS inline
  static_assert(LANES <= 32, "a round's live bits fit one part");
  ap_uint<LANES + 31> window = 0;
  ap_uint<6> held = 0;  // bits in the window
  uint32_t rows_left = header.rows;
deal_rounds:
  for (uint32_t round = 0; round < header.rounds; round++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=8 max=32768
    if (held < LANES) {
      const ap_uint<LANES + 31> bits = header.masked ? parts.read() : UINT32_MAX;
      window |= bits << held;
      held += 32;
    }
    const uint32_t present = rows_left < LANES ? rows_left : LANES;
    common.write(window.to_uint() & ((1u << present) - 1));
    window >>= LANES;
    held -= LANES;
    rows_left -= present;
  }
}

static void split_job(JobFifo &parts, Link<32> &settings, CountFifo &length, UnitFifo &common) {
  const Header header = read_header(parts);

  send<32>(settings, header.sequence);
pass_settings:
  for (int i = 0; i < SETTINGS_PARTS; i++) {
#pragma HLS pipeline II=1
    send<32>(settings, parts.read(), i == SETTINGS_PARTS - 1);
  }

  const uint32_t query_parts = FACTOR_PARTS + code_parts(header);
  length.write(HEADER_PARTS + query_parts + header.rounds);
  common.write(header.sequence);
  common.write(header.rows);
  common.write(header.rounds);
  common.write(header.lane_words);
  common.write(header.row_words);
  common.write(header.queries);
  common.write(header.masked);
pass_queries:
  for (uint32_t i = 0; i < query_parts; i++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=40 max=3096
    common.write(parts.read());
  }

  deal_mask(header, parts, common);
}

#define JOB_PARAMETER(n) , Link<32> &job##n
#define JOB_ARGUMENT(n) , job##n
#define JOB_INTERFACE(n) PRAGMA(HLS interface mode=axis port=job##n)
#define SEND_JOB(n) send<32>(job##n, part, i == count - 1);

static void broadcast(CountFifo &length, UnitFifo &common EACH_UNIT(JOB_PARAMETER)) {
  const uint32_t count = length.read();
copy_parts:
  for (uint32_t i = 0; i < count; i++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=48 max=32768
    const uint32_t part = common.read();
    EACH_UNIT(SEND_JOB)
  }
}

extern "C" void facesieve_feed(const uint32_t *job, Link<32> &settings,
                               Link<64> &job_sum EACH_UNIT(JOB_PARAMETER)) {
  PRAGMA(HLS interface mode=m_axi port=job bundle=gmem offset=slave depth=COSIM_JOB_PARTS
         max_read_burst_length=64 num_read_outstanding=8 max_write_burst_length=2 num_write_outstanding=1
         max_widen_bitwidth=32)
#pragma HLS interface mode=axis port=settings
#pragma HLS interface mode=axis port=job_sum
  EACH_UNIT(JOB_INTERFACE)
#pragma HLS dataflow

  JobFifo parts("parts");
  CountFifo length("length");
  UnitFifo common("common");

  STAGE(read_job(job, parts, job_sum));
  STAGE(split_job(parts, settings, length, common));
  STAGE(broadcast(length, common EACH_UNIT(JOB_ARGUMENT)));
}
