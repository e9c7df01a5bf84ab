// The one-dimensional block transform of a one-channel plane, along its columns or its rows.
//
// After a fixed delay the layer reads one position for each that it writes. The FIFO depths are
// computed from that order, which `count_positions_read` in operators/block_transform.py describes.
#ifndef FEWPIX_BLOCK_TRANSFORM_H
#define FEWPIX_BLOCK_TRANSFORM_H

#include "fewpix_layers.h"

namespace fewpix {

// A line is the set of adjacent stream positions that have one index along the transformed axis: a
// row of the plane if `axis` is 0, or a single position if it is 1. A ring buffer holds the lines of
// the current window, and those of the next as they arrive. Consecutive lines are in different banks,
// so that `in_lanes` taps are read in each cycle; `in_lanes` must divide half of `tile_side`.
//
// `weights` has `taps` values for each output index in a tile. Beyond the plane, a forward transform
// reads the mirrored pixels, and an inverse one the edge tile's coefficients with the odd ones negated.
template <class CONFIG_T, class data_T, class res_T>
void block_transform(hls::stream<data_T> &data, hls::stream<res_T> &res,
                     typename CONFIG_T::weight_t weights[CONFIG_T::tile_side * CONFIG_T::taps]) {
    typedef typename data_T::value_type value_t;
    typedef typename CONFIG_T::accum_t accum_t;
    const int side = CONFIG_T::tile_side, overhang = (CONFIG_T::taps - side) / 2;
    const int lanes = CONFIG_T::in_lanes, reuse = CONFIG_T::taps / lanes;
    const int line_length = CONFIG_T::axis == 0 ? CONFIG_T::in_width : 1;
    const int tile_count = (CONFIG_T::axis == 0 ? CONFIG_T::in_height : CONFIG_T::in_width) / side;
    const int position_count = CONFIG_T::in_height * CONFIG_T::in_width;
    const int ring_lines = CONFIG_T::taps + side;
    #pragma HLS ARRAY_RESHAPE variable=weights cyclic factor=lanes
    static value_t ring[lanes][ring_lines / lanes * line_length];
    #pragma HLS ARRAY_PARTITION variable=ring complete dim=1

    int in_offset = 0, in_line = 0;
    // The output's offset in its line, its index in its tile, that tile, and the tile's ring slot.
    int offset = 0, index = 0, tile = 0, slot = 0;
    accum_t sum = 0;
    for (int position = -CONFIG_T::delay; position < position_count; position++) {
        for (int cycle = 0; cycle < reuse; cycle++) {
            #pragma HLS PIPELINE II=1
            if (cycle == 0 && position < position_count - CONFIG_T::delay) {
                const data_T in = data.read();
                ring[in_line % lanes][in_line / lanes * line_length + in_offset] = in[0];
                if (increment_modulo(in_offset, line_length))
                    increment_modulo(in_line, ring_lines);
            }
            if (position >= 0) {
                // `window`, `first` and `source` count lines from the start of the output's tile.
                const int window = !CONFIG_T::inverse ? -overhang : index < overhang ? -side : 0;
                const int first = window + cycle * lanes;
                const bool is_border = first < 0 ? tile == 0 : first >= side && tile == tile_count - 1;
                const bool is_reversed = is_border && !CONFIG_T::inverse;
                const int mirrored = (first < 0 ? 0 : 2 * side) - first - lanes;
                const int source = is_reversed ? mirrored : is_border ? (first + side) % side : first;
                int line = slot * side + source;
                line += line < 0 ? ring_lines : line >= ring_lines ? -ring_lines : 0;

                value_t values[lanes];
                #pragma HLS ARRAY_PARTITION variable=values complete
                for (int lane = 0; lane < lanes; lane++)
                    values[lane] = ring[lane][line / lanes * line_length + offset];
                accum_t partial_sum = 0;
                for (int lane = 0; lane < lanes; lane++) {
                    const value_t value = is_reversed ? values[lanes - 1 - lane] : values[lane];
                    const accum_t product = value * weights[(index * reuse + cycle) * lanes + lane];
                    const bool is_negated = is_border && CONFIG_T::inverse && (source + lane) % 2;
                    partial_sum += is_negated ? accum_t(-product) : product;
                }
                sum = (cycle == 0 ? accum_t(0) : sum) + partial_sum;

                if (cycle == reuse - 1) {
                    res_T out;
                    out[0] = sum;
                    res.write(out);
                    if (increment_modulo(offset, line_length) && increment_modulo(index, side)) {
                        increment_modulo(tile, tile_count);
                        increment_modulo(slot, ring_lines / side);
                    }
                }
            }
        }
    }
}

} // namespace fewpix

#endif
