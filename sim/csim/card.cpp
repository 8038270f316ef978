#include "card.h"

#include "kernels.h"
#include "sorter.h"

namespace {

struct Card {
  std::unique_ptr<Sorter> sorter;
  std::string failure;
};

struct Links {
  Link<32> settings, jobs[3];
  Link<512> keys[3];
  Link<64> sorted, job_sum, lane_sums[3];

  Links() {
    settings.limit(LINK_DEPTH);
    sorted.limit(LINK_DEPTH);
    job_sum.limit(LINK_DEPTH);
    for (auto &link : lane_sums) link.limit(LINK_DEPTH);
    for (auto &link : jobs) link.limit(LINK_DEPTH);
    for (auto &link : keys) link.limit(LINK_DEPTH);
  }
  ~Links() {
    bool drained = settings.empty() && sorted.empty() && job_sum.empty();
    for (int n = 0; n < UNITS; n++) drained &= jobs[n].empty() && keys[n].empty() && lane_sums[n].empty();
    if (!drained) csim::fail("a link between kernels still held data when the pass ended");
  }
};

#define JOB_LINK(unit) , links.jobs[unit]
#define SUMS_LINK(unit) , links.lane_sums[unit]
#define BANK(n) static_cast<const Word *>(own[n]),
#define SCAN(unit)                                                                   \
  csim::Process scan##unit("facesieve_scan" #unit, [&] {                             \
    const void *const *own = banks + UNIT_FIRST_LANE[unit];                          \
    facesieve_scan##unit(EACH_LANE_##unit(BANK) links.jobs[unit], links.keys[unit],  \
                         links.lane_sums[unit]);                                     \
  });

void feed_and_scan(const void *job, const void *const *banks, Links &links) {
  STAGE(facesieve_feed(static_cast<const uint32_t *>(job), links.settings,
                       links.job_sum EACH_UNIT(JOB_LINK)));
  EACH_UNIT(SCAN)
}

void record(Link<32> &link, uint32_t *parts) {
  for (bool last = false; !last;) {
    const Beat<32> beat = link.read();
    *parts++ = beat.data;
    last = beat.last;
  }
}

void record(Link<512> &link, uint32_t *parts) {
  for (bool last = false; !last;) {
    const Beat<512> beat = link.read();
    for (int i = 0; i < WORD_PARTS; i++) *parts++ = part_of(beat.data, i);
    last = beat.last;
  }
}

void discard(Link<64> &link) {
  while (!link.read().last) {
  }
}

const char *simulate(Card &card, std::function<void()> body) {
  card.failure = csim::run(std::move(body));
  if (card.failure.empty()) return nullptr;
  card.sorter.reset();  // it may be in mid-job
  return card.failure.c_str();
}

}  // namespace

void *card_open() { return new Card; }

void card_close(void *card) { delete static_cast<Card *>(card); }

const char *card_build() { return BUILD_JSON; }

const char *card_pass(void *handle, const void *job, const void *const *banks, void *results) {
  Card &card = *static_cast<Card *>(handle);
  if (!card.sorter) card.sorter.reset(new Sorter);
  return simulate(card, [&] {
    Links links;
    STAGE(feed_and_scan(job, banks, links));
    STAGE(card.sorter->run_job(links.settings, links.keys, links.sorted));
    STAGE(facesieve_write(static_cast<uint64_t *>(results), links.sorted, links.job_sum EACH_UNIT(SUMS_LINK)));
  });
}

#define RECORD(unit)                            \
  STAGE(record(links.keys[unit], beats[unit])); \
  STAGE(discard(links.lane_sums[unit]));

const char *card_trace(void *handle, const void *job, const void *const *banks, uint32_t *settings,
                       uint32_t *const *beats) {
  return simulate(*static_cast<Card *>(handle), [&] {
    Links links;
    STAGE(feed_and_scan(job, banks, links));
    STAGE(record(links.settings, settings));
    STAGE(discard(links.job_sum));
    EACH_UNIT(RECORD)
  });
}
