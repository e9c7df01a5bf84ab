// The layers that compute each output channel from one input channel. See fewpix_layers.h for the
// conventions, and fewpix_window_reader.sv for the parameters of a window.
#ifndef FEWPIX_CHANNELWISE_H
#define FEWPIX_CHANNELWISE_H

#include "ap_int.h"
#include "fewpix_layers.h"

namespace fewpix {

// Replaces each value by its entry in `table`, which has one function or one for each channel. It
// reads one entry a cycle.
template <class CONFIG_T, class data_T, class res_T>
void lookup(hls::stream<data_T> &data, hls::stream<res_T> &res,
            typename CONFIG_T::table_t table[CONFIG_T::n_functions * CONFIG_T::length]) {
    data_T in;
    res_T out;
    int c = 0;
    for (int i = 0; i < CONFIG_T::in_height * CONFIG_T::in_width * CONFIG_T::n_chan; i++) {
        #pragma HLS PIPELINE II=1
        if (c == 0)
            in = data.read();
        // Inverting the sign bit adds `zero_index` to a signed value.
        const ap_uint<data_T::value_type::width> bits = in[c].range();
        const int base = CONFIG_T::n_functions > 1 ? c * CONFIG_T::length : 0;
        out[c] = table[base + (bits.to_int() ^ CONFIG_T::zero_index)];
        if (increment_modulo(c, CONFIG_T::n_chan))
            res.write(out);
    }
}

// Multiplies out_lanes channels a cycle by their slopes, and adds their biases. `slopes` has those
// for negative values, then those for the others.
template <class CONFIG_T, class data_T, class res_T>
void parametric_relu(hls::stream<data_T> &data, hls::stream<res_T> &res,
                     typename CONFIG_T::weight_t slopes[2 * CONFIG_T::n_chan],
                     typename CONFIG_T::bias_t biases[CONFIG_T::n_chan]) {
    typedef typename CONFIG_T::accum_t accum_t;
    const int lanes = CONFIG_T::out_lanes, folds = CONFIG_T::n_chan / lanes;
    #pragma HLS ARRAY_PARTITION variable=slopes complete
    #pragma HLS ARRAY_PARTITION variable=biases complete
    data_T in;
    res_T out;
    int fold = 0;
    for (int i = 0; i < CONFIG_T::in_height * CONFIG_T::in_width * folds; i++) {
        #pragma HLS PIPELINE II=1
        if (fold == 0)
            in = data.read();
        for (int lane = 0; lane < lanes; lane++) {
            const int c = fold * lanes + lane;
            out[c] = accum_t(in[c] * slopes[in[c] < 0 ? c : CONFIG_T::n_chan + c]) + accum_t(biases[c]);
        }
        if (increment_modulo(fold, folds))
            res.write(out);
    }
}

// The last buffer_rows rows of a stream, from which windows are read.
template <class CONFIG_T, class data_T> struct WindowBuffer {
    typedef typename data_T::value_type value_t;
    typedef value_t rows_t[CONFIG_T::buffer_rows][CONFIG_T::in_width][CONFIG_T::n_chan];
    static const bool reflect = CONFIG_T::border == 2;

    // Returns the first input row of the windows of output row `y`.
    static int get_top(int y) {
        return CONFIG_T::row_start + (y + CONFIG_T::row_phase) / CONFIG_T::row_phases * CONFIG_T::row_step;
    }

    // Returns the first input column of the windows of output column `x`.
    static int get_left(int x) {
        return CONFIG_T::column_start + (x + CONFIG_T::column_phase) / CONFIG_T::column_phases * CONFIG_T::column_step;
    }

    // Reads rows up to the last that output row `y` needs. After the last output row, reads the rest.
    static void fill(hls::stream<data_T> &data, rows_t &rows, int &rows_read, int y) {
        #pragma HLS INLINE
        const int first_rows = reflect ? 1 - CONFIG_T::row_start : 1, bottom = get_top(y) + CONFIG_T::row_taps;
        const int count = y == CONFIG_T::out_height ? CONFIG_T::in_height : bottom > first_rows ? bottom : first_rows;
        for (; rows_read < count && rows_read < CONFIG_T::in_height; rows_read++)
            read_row(data, rows[rows_read % CONFIG_T::buffer_rows]);
    }

    // Returns the index inside an axis of `length` that `index` reads.
    static int map_index(int index, int length) {
        if (reflect)
            index = index < 0 ? -index : index < length ? index : 2 * (length - 1) - index;
        return index < 0 ? 0 : index < length ? index : length - 1;
    }

    // Returns channel `c` of tap `tap`, in raster order, of the window of output position (y, x).
    static value_t get_tap(const rows_t &rows, int y, int x, int tap, int c) {
        #pragma HLS INLINE
        const int row = get_top(y) + tap / CONFIG_T::column_taps, column = get_left(x) + tap % CONFIG_T::column_taps;
        const int source_row = map_index(row, CONFIG_T::in_height), source_column = map_index(column, CONFIG_T::in_width);
        if (CONFIG_T::border == 0 && (source_row != row || source_column != column))
            return 0;
        return rows[source_row % CONFIG_T::buffer_rows][source_column][c];
    }
};

// The maximum of each channel over a window, at one tap a cycle. With one tap it pads or crops.
template <class CONFIG_T, class data_T, class res_T>
void window_max(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    typedef WindowBuffer<CONFIG_T, data_T> buffer;
    const int taps = CONFIG_T::row_taps * CONFIG_T::column_taps;
    static typename buffer::rows_t rows;
    #pragma HLS ARRAY_RESHAPE variable=rows complete dim=3

    int rows_read = 0;
    for (int y = 0; y < CONFIG_T::out_height; y++) {
        buffer::fill(data, rows, rows_read, y);
        res_T out;
        int x = 0, tap = 0;
        for (int i = 0; i < CONFIG_T::out_width * taps; i++) {
            #pragma HLS PIPELINE II=1
            for (int c = 0; c < CONFIG_T::n_chan; c++) {
                const typename buffer::value_t value = buffer::get_tap(rows, y, x, tap, c);
                if (tap == 0 || value > out[c])
                    out[c] = value;
            }
            if (increment_modulo(tap, taps)) {
                res.write(out);
                x++;
            }
        }
    }
    buffer::fill(data, rows, rows_read, CONFIG_T::out_height);
}

// Convolves each channel with its own filter, at one tap of out_lanes channels a cycle. The weights
// are in the order (row phase, column phase, channel, tap).
template <class CONFIG_T, class data_T, class res_T>
void depthwise_conv(hls::stream<data_T> &data, hls::stream<res_T> &res,
                    typename CONFIG_T::weight_t weights[CONFIG_T::row_phases * CONFIG_T::column_phases * CONFIG_T::n_chan *
                                                        CONFIG_T::row_taps * CONFIG_T::column_taps],
                    typename CONFIG_T::bias_t biases[CONFIG_T::n_chan]) {
    typedef WindowBuffer<CONFIG_T, data_T> buffer;
    typedef typename CONFIG_T::accum_t accum_t;
    const int taps = CONFIG_T::row_taps * CONFIG_T::column_taps;
    const int lanes = CONFIG_T::out_lanes, folds = CONFIG_T::n_chan / lanes;
    #pragma HLS ARRAY_PARTITION variable=weights complete
    #pragma HLS ARRAY_PARTITION variable=biases complete
    static typename buffer::rows_t rows;
    #pragma HLS ARRAY_RESHAPE variable=rows complete dim=3

    int rows_read = 0;
    for (int y = 0; y < CONFIG_T::out_height; y++) {
        buffer::fill(data, rows, rows_read, y);
        accum_t sums[lanes];
        #pragma HLS ARRAY_PARTITION variable=sums complete
        res_T out;
        int x = 0, fold = 0, tap = 0;
        for (int i = 0; i < CONFIG_T::out_width * folds * taps; i++) {
            #pragma HLS PIPELINE II=1
            const int phase = (y + CONFIG_T::row_phase) % CONFIG_T::row_phases * CONFIG_T::column_phases +
                              (x + CONFIG_T::column_phase) % CONFIG_T::column_phases;
            for (int lane = 0; lane < lanes; lane++) {
                const int c = fold * lanes + lane;
                const accum_t product = buffer::get_tap(rows, y, x, tap, c) * weights[(phase * CONFIG_T::n_chan + c) * taps + tap];
                sums[lane] = (tap == 0 ? accum_t(biases[c]) : sums[lane]) + product;
                if (tap == taps - 1)
                    out[c] = sums[lane];
            }
            if (increment_modulo(tap, taps) && increment_modulo(fold, folds)) {
                res.write(out);
                x++;
            }
        }
    }
    buffer::fill(data, rows, rows_read, CONFIG_T::out_height);
}

} // namespace fewpix

#endif
