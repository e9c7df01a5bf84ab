// Usage: testbench INPUT OUTPUT
// INPUT contains packets: a 32-bit count, then that many 16-bit measurements. For each packet, OUTPUT
// receives 64 register words, a 32-bit count and that many pixels. A protocol violation is an error.
#include <fstream>
#include <iostream>
#include <vector>

#include "fewpix_hls.h"

static int report_error(const char *message) {
    std::cerr << "error: " << message << std::endl;
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return report_error("usage: testbench INPUT OUTPUT");
    std::ifstream input(argv[1], std::ios::binary);
    std::ofstream output(argv[2], std::ios::binary);
    hls::stream<measurement_beat> s_axis("s_axis");
    hls::stream<pixel_beat> m_axis("m_axis");

    // All packets are queued in advance, so that a read past TLAST corrupts the next frame.
    std::vector<uint32_t> lengths;
    for (uint32_t length; input.read(reinterpret_cast<char *>(&length), sizeof length);) {
        std::vector<uint16_t> measurements(length);
        if (!length || !input.read(reinterpret_cast<char *>(measurements.data()), 2 * measurements.size()))
            return report_error("a packet is empty or truncated");
        for (uint32_t i = 0; i < length; i++) {
            measurement_beat beat;
            beat.data = measurements[i];
            beat.keep = beat.strb = 3;
            beat.last = i == length - 1;
            s_axis.write(beat);
        }
        lengths.push_back(length);
    }

    uint32_t words[64] = {};
    for (uint32_t length : lengths) {
        const size_t queued_count = s_axis.size();
        fewpix_hls(s_axis, m_axis, FEWPIX_REGISTERS(words));
        if (queued_count - s_axis.size() != length)
            return report_error("the IP did not consume exactly one packet");
        std::vector<char> pixels;
        while (!m_axis.empty()) {
            const pixel_beat beat = m_axis.read();
            if (beat.keep != 1 || bool(beat.last) != m_axis.empty())
                return report_error("TKEEP must be set on every pixel, and TLAST only on the last");
            pixels.push_back(beat.data.to_uint());
        }
        const uint32_t count = pixels.size();
        output.write(reinterpret_cast<const char *>(words), sizeof words);
        output.write(reinterpret_cast<const char *>(&count), sizeof count);
        output.write(pixels.data(), count);
    }
    return input.is_open() && output.flush() ? 0 : report_error("a file cannot be read or written");
}
