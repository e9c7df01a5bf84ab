// The C API of the Verilated front end, with models of an SLM and a Pmod AD1 on its pins.
// fewpix.simulation.front_end and fewpix.simulation.harness document each function.
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "Vfewpix_front_end.h"
#include "ip.h"

namespace {

// The width of the SLM's trigger and marker pulses.
constexpr int kPulseCycles = 32;

// Advances a frame every `period` clocks, or at each rising edge of trigger_out if that is 0.
struct Slm {
  std::vector<uint16_t> adc_values;  // the detector's and the lamp's ADC value for each frame
  int64_t period = 0, step_count = 0, fault_step = -1, frame_index = -1;
  int64_t frame_cycles = kPulseCycles;  // clocks since the latest step
  bool previous_trigger = false, is_faulty_step = false;

  void step_clock(Vfewpix_front_end& ip) {
    const bool should_step = period ? frame_cycles >= period : ip.trigger_out && !previous_trigger;
    previous_trigger = ip.trigger_out;
    if (should_step && !adc_values.empty()) {
      is_faulty_step = step_count++ == fault_step;
      const int64_t frame_count = adc_values.size() / 2;
      if (period || !is_faulty_step) frame_index = (frame_index + 1) % frame_count;
      frame_cycles = 0;
    }
    ip.trigger_in = frame_cycles++ < kPulseCycles && !is_faulty_step;
    ip.marker_in = ip.trigger_in && frame_index == 0;
  }
};

// Two AD7476A converters. Each samples when CS falls, and shifts a bit out when SCLK falls.
struct Adc {
  uint16_t shift_registers[2] = {};
  bool is_selected = false, previous_sclk = true;

  void step_clock(Vfewpix_front_end& ip, const Slm& slm) {
    for (int channel = 0; channel < 2; ++channel) {
      if (!ip.adc_cs_n && !is_selected) {
        shift_registers[channel] =
            slm.frame_index < 0 ? 0 : slm.adc_values[2 * slm.frame_index + channel];
      }
      if (!ip.adc_sclk && previous_sclk) shift_registers[channel] <<= 1;
    }
    is_selected = !ip.adc_cs_n;
    previous_sclk = ip.adc_sclk;
    // The data pins have pull-ups.
    const bool is_floating = !is_selected || slm.adc_values.empty();
    ip.adc_d0 = is_floating || shift_registers[0] >> 15;
    ip.adc_d1 = is_floating || shift_registers[1] >> 15;
  }
};

struct Harness {
  VerilatedContext context;
  std::unique_ptr<Vfewpix_front_end> ip;
  Slm slm;
  Adc adc;
  std::deque<std::pair<int16_t, bool>> input_queue;
  std::vector<int16_t> packet;
  std::deque<std::vector<int16_t>> packets;

  // Runs one clock cycle, and leaves the outputs at the values that the next rising edge samples.
  void step_clock() {
    const bool input_accepted = ip->s_axis_tvalid && ip->s_axis_tready;
    if (ip->aresetn && ip->m_axis_tvalid) {
      packet.push_back(ip->m_axis_tdata);
      if (ip->m_axis_tlast) packets.push_back(std::exchange(packet, {}));
    }
    ip->aclk = 1;
    ip->eval();
    if (input_accepted) input_queue.pop_front();
    drive_input();
    slm.step_clock(*ip);
    adc.step_clock(*ip, slm);
    ip->aclk = 0;
    ip->eval();
  }

  void drive_input() {
    ip->s_axis_tvalid = !input_queue.empty();
    if (ip->s_axis_tvalid) std::tie(ip->s_axis_tdata, ip->s_axis_tlast) = input_queue.front();
  }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Harness* fewpix_open(const char*, uint32_t seed) {
  auto* harness = new Harness;
  harness->ip = create_ip<Vfewpix_front_end>(harness->context, seed);
  auto& ip = *harness->ip;
  ip.aclk = ip.aresetn = ip.s_axis_tvalid = ip.m_axis_raw_tready = 0;
  ip.m_axis_tready = 1;
  set_bus_idle(ip);
  ip.eval();
  for (int i = 0; i < kResetCycles; ++i) harness->step_clock();
  ip.aresetn = 1;
  return harness;
}

void fewpix_close(Harness* harness) {
  Verilated::threadContextp(&harness->context);
  delete harness;
}

int fewpix_write(Harness* harness, uint32_t address, uint32_t value) {
  return write_register(*harness, address, value);
}

int64_t fewpix_read(Harness* harness, uint32_t address) {
  return read_register(*harness, address);
}

void fewpix_send(Harness* harness, const int16_t* measurements, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    harness->input_queue.emplace_back(measurements[i], i == count - 1);
  }
  for (int64_t i = 0; i <= count; ++i) harness->step_clock();
}

int64_t fewpix_get_queued_count(Harness* harness) { return harness->input_queue.size(); }

void fewpix_clear_queue(Harness* harness) {
  harness->input_queue.clear();
  harness->packet.clear();
  harness->drive_input();
  harness->ip->eval();
}

int64_t fewpix_receive(Harness* harness, uint8_t* bytes, int64_t max_bytes, int64_t max_cycles,
                       int* last) {
  auto& ip = *harness->ip;
  int64_t count = 0;
  *last = 0;
  ip.m_axis_raw_tready = max_bytes > 0;
  for (; max_cycles > 0 && !*last && (count < max_bytes || max_bytes == 0); --max_cycles) {
    if (ip.m_axis_raw_tvalid && ip.m_axis_raw_tready) {
      std::memcpy(bytes + count, &ip.m_axis_raw_tdata, sizeof ip.m_axis_raw_tdata);
      count += sizeof ip.m_axis_raw_tdata;
      *last = ip.m_axis_raw_tlast;
    }
    harness->step_clock();
  }
  ip.m_axis_raw_tready = 0;
  return count;
}

// Returns the length of the oldest complete packet, or 0. Unless `measurements` is null, moves the
// packet there.
int64_t fewpix_pop_packet(Harness* harness, int16_t* measurements) {
  if (harness->packets.empty()) return 0;
  const int64_t count = harness->packets.front().size();
  if (measurements) {
    std::memcpy(measurements, harness->packets.front().data(), count * sizeof(int16_t));
    harness->packets.pop_front();
  }
  return count;
}

void fewpix_start_slm(Harness* harness, const uint16_t* adc_values, int64_t frame_count,
                      int64_t period, int64_t fault_step) {
  harness->slm = Slm{{adc_values, adc_values + 2 * frame_count}, period, 0, fault_step};
  harness->slm.previous_trigger = harness->ip->trigger_out;
}

int64_t fewpix_get_frame_index(Harness* harness) { return harness->slm.frame_index; }

}  // extern "C"
#pragma GCC visibility pop
