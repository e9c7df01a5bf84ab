// The C API of the Verilated decoder IP. fewpix.simulation.harness documents each function.
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <random>

#include "Vfewpix_ip.h"
#include "ip.h"

namespace {

struct InputBeat {
  int16_t value;
  bool last;
};

struct OutputBeat {
  uint64_t data;
  uint32_t keep;
  bool last;
  bool operator!=(const OutputBeat& other) const {
    return data != other.data || keep != other.keep || last != other.last;
  }
};

struct Harness {
  VerilatedContext context;
  std::unique_ptr<Vfewpix_ip> ip;
  std::deque<InputBeat> input_queue;
  std::mt19937 random;
  std::bernoulli_distribution gap{0}, stall{0};
  OutputBeat beat{};
  bool is_stalled = false, has_violation = false;
  // Cycle numbers; -1 until the event has occurred.
  int64_t cycle_count = 0, first_input_cycle = -1;
  int64_t last_input_cycle = -1, last_output_cycle = -1;

  // Runs one clock cycle. Returns whether the output `beat` was transferred at its rising edge.
  bool step_clock(bool is_receiving = false) {
    // TVALID stays high until the IP accepts the measurement.
    if (!ip->s_axis_tvalid && !input_queue.empty() && ip->aresetn && !gap(random)) {
      ip->s_axis_tvalid = 1;
      ip->s_axis_tdata = input_queue.front().value;
      ip->s_axis_tlast = input_queue.front().last;
    }
    ip->m_axis_tready = is_receiving && !stall(random);
    ip->aclk = 0;
    ip->eval();

    const OutputBeat output{ip->m_axis_tdata, ip->m_axis_tkeep, bool(ip->m_axis_tlast)};
    has_violation |= is_receiving && is_stalled && (!ip->m_axis_tvalid || output != beat);
    // Outside `receive`, a register write may flush the pipeline and so deassert TVALID.
    is_stalled = is_receiving && ip->m_axis_tvalid && !ip->m_axis_tready;
    beat = output;
    const bool input_accepted = ip->s_axis_tvalid && ip->s_axis_tready;
    const bool output_accepted = ip->m_axis_tvalid && ip->m_axis_tready;
    ip->aclk = 1;
    ip->eval();

    if (input_accepted) {
      input_queue.pop_front();
      ip->s_axis_tvalid = 0;
      if (first_input_cycle < 0) first_input_cycle = cycle_count;
      last_input_cycle = cycle_count;
    }
    if (output_accepted) last_output_cycle = cycle_count;
    ++cycle_count;
    return output_accepted;
  }
};

void reset_ip(Harness* harness) {
  auto& ip = *harness->ip;
  ip.aresetn = ip.s_axis_tvalid = 0;
  set_bus_idle(ip);
  for (int i = 0; i < kResetCycles; ++i) harness->step_clock();
  ip.aresetn = 1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void fewpix_clear_queue(Harness* harness) {
  harness->input_queue.clear();
  harness->ip->s_axis_tvalid = 0;
}

// The RTL loads its memory images by relative path, so the reset runs in `rtl_directory`.
Harness* fewpix_open(const char* rtl_directory, uint32_t seed) {
  const int working_directory = open(".", O_RDONLY | O_DIRECTORY);
  Harness* harness = nullptr;
  if (working_directory >= 0 && chdir(rtl_directory) == 0) {
    harness = new Harness;
    harness->random.seed(seed);
    harness->ip = create_ip<Vfewpix_ip>(harness->context, seed);
    reset_ip(harness);
    if (fchdir(working_directory) != 0) harness = nullptr;
  }
  close(working_directory);
  return harness;
}

void fewpix_close(Harness* harness) {
  Verilated::threadContextp(&harness->context);
  delete harness;
}

void fewpix_throttle(Harness* harness, double gap_probability, double stall_probability) {
  harness->gap = std::bernoulli_distribution(gap_probability);
  harness->stall = std::bernoulli_distribution(stall_probability);
}

int fewpix_write(Harness* harness, uint32_t address, uint32_t value) {
  return write_register(*harness, address, value);
}

int64_t fewpix_read(Harness* harness, uint32_t address) {
  return read_register(*harness, address);
}

void fewpix_send(Harness* harness, const int16_t* measurements, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    harness->input_queue.push_back({measurements[i], i == count - 1});
  }
}

int64_t fewpix_get_queued_count(Harness* harness) { return harness->input_queue.size(); }

int64_t fewpix_receive(Harness* harness, uint8_t* pixels, int64_t max_bytes, int64_t max_cycles,
                       int* last) {
  constexpr uint32_t kAllLanes = (1u << sizeof(harness->ip->m_axis_tdata)) - 1;
  int64_t count = 0;
  *last = 0;
  for (; max_cycles > 0 && !*last && (count < max_bytes || max_bytes == 0); --max_cycles) {
    if (!harness->step_clock(max_bytes > 0)) continue;
    const OutputBeat& beat = harness->beat;
    // TKEEP must be contiguous from lane 0, and only a packet's last beat may be partial.
    const bool is_contiguous = beat.keep != 0 && (beat.keep & (beat.keep + 1)) == 0;
    harness->has_violation |= !is_contiguous || (!beat.last && beat.keep != kAllLanes);
    for (int lane = 0; beat.keep >> lane & 1; ++lane) pixels[count++] = beat.data >> 8 * lane;
    *last = beat.last;
  }
  return harness->has_violation ? -1 : count;
}

int64_t fewpix_get_cycles(Harness* harness) {
  if (harness->last_output_cycle < 0) return 0;
  return harness->last_output_cycle - harness->first_input_cycle + 1;
}

int64_t fewpix_get_latency(Harness* harness) {
  return harness->last_output_cycle - harness->last_input_cycle;
}

}  // extern "C"
#pragma GCC visibility pop
