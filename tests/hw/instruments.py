"""cocotb models of an SLM and a Pmod AD1 that check the front end's timing. Times are in ns."""

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge, RisingEdge, Timer

# From the AD7476A's data sheet.
ACCESS_TIME, HOLD_TIME, FIRST_BIT_DELAY, SELECT_TO_CLOCK = 40, 9, 22, 10
RELEASE_TIME, QUIET_TIME, ACQUISITION_TIME = 36, 50, 250
MIN_CLOCK_PERIOD, MIN_CONVERSION_PERIOD = 50, 1000
# The output and input delays that the timing constraints allow, plus a cable's delay.
ROUND_TRIP_DELAY = 25


def get_time_ns():
    return round(get_sim_time("ns"))


class SlmModel:
    """An SLM whose `samples` (frames, conversions, 2) are the ADC inputs during each frame.

    The samples are invalid for `response_time` ns after each frame change. The SLM acknowledges a
    trigger after `latency` ns, with a pulse that has ringing on both edges.
    """

    def __init__(self, dut, response_time, latency=0):
        self.dut, self.response_time, self.latency = dut, response_time, latency
        self.samples, self.sequence_length = [], 1
        self.step_count = self.sample_index = self.step_time = 0
        dut.trigger_in.value = dut.marker_in.value = 0

    def read_sample(self):
        """Return the (detector, lamp) inputs of the next conversion."""
        settling = get_time_ns() < self.step_time + self.response_time
        if settling or not 0 < self.step_count <= len(self.samples):
            return 1234, 567
        self.sample_index += 1
        frame = self.samples[self.step_count - 1]
        return frame[(self.sample_index - 1) % len(frame)].tolist()

    async def run_triggered(self, period):
        previous_time = -period
        while True:
            await RisingEdge(self.dut.trigger_out)
            assert get_time_ns() - previous_time >= period, "the trigger period is too short"
            previous_time = get_time_ns()
            cocotb.start_soon(self._advance_frame(self.latency))
            await FallingEdge(self.dut.trigger_out)
            pulse_width = get_time_ns() - previous_time
            assert abs(pulse_width - period / 2) <= 20, "the duty cycle is not 50 %"

    async def run_free(self, period):
        while True:
            cocotb.start_soon(self._advance_frame(0))
            await Timer(period, "ns")

    async def _advance_frame(self, latency):
        await Timer(latency + 3, "ns")
        is_first = (self.step_count - len(self.samples)) % self.sequence_length == 0
        self.step_count, self.sample_index, self.step_time = self.step_count + 1, 0, get_time_ns()
        for level, duration in ((1, 12), (0, 12), (1, 300), (0, 12), (1, 12), (0, 1)):
            self.dut.trigger_in.value, self.dut.marker_in.value = level, level * is_first
            await Timer(duration, "ns")


async def emulate_pmod_ad1(dut, read_sample):
    """Emulate ADCs that start powered down, and invert each bit for the worst-case access time."""

    def drive_bit(words, bit, invert=0):
        dut.adc_d0.value, dut.adc_d1.value = (word >> bit & 1 ^ invert for word in words)

    powered_up, start_time, track_time, release_time = False, *[-MIN_CONVERSION_PERIOD] * 3
    while True:
        drive_bit((1, 1), 0)
        await FallingEdge(dut.adc_cs_n)
        assert get_time_ns() - start_time >= MIN_CONVERSION_PERIOD
        assert get_time_ns() - release_time >= QUIET_TIME
        assert get_time_ns() - track_time >= ACQUISITION_TIME
        assert dut.adc_sclk.value == 1
        start_time, fall_time = get_time_ns(), None
        words = read_sample() if powered_up else (0xAAA, 0x555)
        await Timer(FIRST_BIT_DELAY, "ns")
        drive_bit(words, 15)
        for bit in range(14, -2, -1):
            await FallingEdge(dut.adc_sclk)
            assert dut.adc_cs_n.value == 0
            assert get_time_ns() - start_time >= SELECT_TO_CLOCK
            if fall_time is not None:
                assert get_time_ns() - fall_time >= MIN_CLOCK_PERIOD
                # The track-and-hold resumes tracking on the rising edge after the 13th falling one.
                if bit == 2:
                    track_time = get_time_ns() + (get_time_ns() - fall_time) / 2
            fall_time = get_time_ns()
            await Timer(HOLD_TIME, "ns")
            if bit >= 0:
                drive_bit(words, bit, invert=1)
                await Timer(ACCESS_TIME + ROUND_TRIP_DELAY - HOLD_TIME, "ns")
                drive_bit(words, bit)
        powered_up, release_time = True, fall_time + RELEASE_TIME
