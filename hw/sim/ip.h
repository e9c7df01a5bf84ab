// Shared by both harnesses: construction of a Verilated IP, and an AXI4-Lite master.
#pragma once

#include <cstdint>
#include <memory>

#include "verilated.h"

constexpr int kResetCycles = 16;
// The cycles within which the IP must respond to a register access.
constexpr int kBusTimeoutCycles = 100;

// Returns an IP whose registers are initialised randomly from `seed`.
template <class Ip>
std::unique_ptr<Ip> create_ip(VerilatedContext& context, uint32_t seed) {
  context.threads(1);
  context.randReset(2);
  context.randSeed(seed % 0x7FFFFFFE + 1);
  Verilated::threadContextp(&context);
  return std::make_unique<Ip>(&context);
}

// Deasserts VALID on the request channels, and asserts READY on the response channels.
template <class Ip>
void set_bus_idle(Ip& ip) {
  ip.s_axi_awvalid = ip.s_axi_wvalid = ip.s_axi_arvalid = 0;
  ip.s_axi_bready = ip.s_axi_rready = 1;
  ip.s_axi_wstrb = 0xF;
}

// The port has no combinational path from an input to an output, so its outputs before `step_clock`
// are the values sampled at that edge. Both functions return -1 on a timeout.
template <class Harness>
int write_register(Harness& harness, uint32_t address, uint32_t value) {
  auto& ip = *harness.ip;
  ip.s_axi_awaddr = address;
  ip.s_axi_wdata = value;
  ip.s_axi_awvalid = ip.s_axi_wvalid = 1;
  for (int cycle = 0; cycle < kBusTimeoutCycles; ++cycle) {
    const bool address_accepted = ip.s_axi_awready, data_accepted = ip.s_axi_wready;
    const bool has_response = ip.s_axi_bvalid;
    harness.step_clock();
    if (address_accepted) ip.s_axi_awvalid = 0;
    if (data_accepted) ip.s_axi_wvalid = 0;
    if (has_response) return 0;
  }
  return -1;
}

template <class Harness>
int64_t read_register(Harness& harness, uint32_t address) {
  auto& ip = *harness.ip;
  ip.s_axi_araddr = address;
  ip.s_axi_arvalid = 1;
  for (int cycle = 0; cycle < kBusTimeoutCycles; ++cycle) {
    const bool address_accepted = ip.s_axi_arready, has_response = ip.s_axi_rvalid;
    const uint32_t value = ip.s_axi_rdata;
    harness.step_clock();
    if (address_accepted) ip.s_axi_arvalid = 0;
    if (has_response) return value;
  }
  return -1;
}
