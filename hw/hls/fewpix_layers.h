// The layers that hls4ml lacks. As in its built-in layers, a stream carries all the channels of one
// position in each beat, in raster order, and one call processes one frame.
//
// The FIFO depths are computed from each layer's order of reads and writes, which its
// `count_positions_read` in the Python package `operators` describes. A layer with a row buffer
// reads a whole row before it writes the first output that depends on it.
#ifndef FEWPIX_LAYERS_H
#define FEWPIX_LAYERS_H

#include "hls_stream.h"

namespace fewpix {

// Reads one row of positions from `data` into `row`.
template <class data_T, int width>
void read_row(hls::stream<data_T> &data, typename data_T::value_type (&row)[width][data_T::size]) {
    #pragma HLS INLINE
    for (int x = 0; x < width; x++) {
        #pragma HLS PIPELINE II=1
        const data_T in = data.read();
        for (unsigned c = 0; c < data_T::size; c++)
            row[x][c] = in[c];
    }
}

// Pads with copies of the edge. `signs` has each channel's sign for rows, then each for columns.
template <class CONFIG_T, class data_T, class res_T>
void mirror(hls::stream<data_T> &data, hls::stream<res_T> &res,
            typename CONFIG_T::sign_t signs[2 * CONFIG_T::n_chan]) {
    #pragma HLS ARRAY_PARTITION variable=signs complete
    static typename data_T::value_type row[CONFIG_T::in_width][CONFIG_T::n_chan];
    #pragma HLS ARRAY_RESHAPE variable=row complete dim=2

    for (int y = -CONFIG_T::top; y < CONFIG_T::out_height - CONFIG_T::top; y++) {
        if (y == -CONFIG_T::top || (y > 0 && y < CONFIG_T::in_height))
            read_row(data, row);
        for (int x = -CONFIG_T::left; x < CONFIG_T::out_width - CONFIG_T::left; x++) {
            #pragma HLS PIPELINE II=1
            const int source_x = x < 0 ? 0 : x < CONFIG_T::in_width ? x : CONFIG_T::in_width - 1;
            const bool is_border_row = y < 0 || y >= CONFIG_T::in_height;
            res_T out;
            for (int c = 0; c < CONFIG_T::n_chan; c++) {
                const bool negate_row = is_border_row && signs[c] < 0;
                const bool negate_column = source_x != x && signs[CONFIG_T::n_chan + c] < 0;
                if (negate_row != negate_column)
                    out[c] = -row[source_x][c];
                else
                    out[c] = row[source_x][c];
            }
            res.write(out);
        }
    }
}

// Depth to space: channels in (row, column, channel) order become block x block positions.
template <class CONFIG_T, class data_T, class res_T>
void shuffle(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int block = CONFIG_T::block;
    static typename data_T::value_type row[CONFIG_T::in_width][CONFIG_T::n_chan];
    #pragma HLS ARRAY_RESHAPE variable=row complete dim=2

    for (int y = 0; y < CONFIG_T::in_height; y++) {
        read_row(data, row);
        for (int i = 0; i < block; i++) {
            for (int x = 0; x < CONFIG_T::in_width; x++) {
                for (int j = 0; j < block; j++) {
                    #pragma HLS PIPELINE II=1
                    res_T out;
                    for (int c = 0; c < CONFIG_T::n_filt; c++)
                        out[c] = row[x][(i * block + j) * CONFIG_T::n_filt + c];
                    res.write(out);
                }
            }
        }
    }
}

// Space to depth, the inverse of `shuffle`.
template <class CONFIG_T, class data_T, class res_T>
void unshuffle(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int block = CONFIG_T::block;
    // One memory for each position in a block, so that every write is of a whole word.
    static typename data_T::value_type row[block * block][CONFIG_T::out_width][CONFIG_T::n_chan];
    #pragma HLS ARRAY_PARTITION variable=row complete dim=1
    #pragma HLS ARRAY_RESHAPE variable=row complete dim=3

    for (int y = 0; y < CONFIG_T::out_height; y++) {
        for (int i = 0; i < block; i++) {
            for (int x = 0; x < CONFIG_T::in_width; x++) {
                #pragma HLS PIPELINE II=1
                const data_T in = data.read();
                for (int c = 0; c < CONFIG_T::n_chan; c++)
                    row[i * block + x % block][x / block][c] = in[c];
            }
        }
        for (int x = 0; x < CONFIG_T::out_width; x++) {
            #pragma HLS PIPELINE II=1
            res_T out;
            for (int c = 0; c < CONFIG_T::n_filt; c++)
                out[c] = row[c / CONFIG_T::n_chan][x][c % CONFIG_T::n_chan];
            res.write(out);
        }
    }
}

// Increments `counter` modulo `limit`, and returns whether it wrapped to zero.
inline bool increment_modulo(int &counter, int limit) {
    #pragma HLS INLINE
    counter = counter == limit - 1 ? 0 : counter + 1;
    return counter == 0;
}

// Selects n_filt channels from index `start`, and rounds them to the output's format. The channels of
// a position arrive in `beats` beats: one, or one for each channel.
template <class CONFIG_T, class data_T, class res_T>
void channel_slice(hls::stream<data_T> &data, hls::stream<res_T> &res) {
    const int start = CONFIG_T::start, count = CONFIG_T::n_filt;
    typename res_T::value_type values[count];
    #pragma HLS ARRAY_PARTITION variable=values complete

    int beat = 0;
    for (int i = 0; i < CONFIG_T::in_height * CONFIG_T::in_width; i++) {
        #pragma HLS PIPELINE II=1
        const data_T in = data.read();
        if (CONFIG_T::beats == 1) {
            for (int c = 0; c < count; c++)
                values[c] = in[start + c];
        } else if (beat >= start && beat < start + count) {
            values[beat - start] = in[0];
        }
        if (increment_modulo(beat, CONFIG_T::beats)) {
            res_T out;
            for (int c = 0; c < count; c++)
                out[c] = values[c];
            res.write(out);
        }
    }
}

// Each output gathers row_taps x column_taps inputs with the weights of its phase, so no zero is
// multiplied and the output needs no reordering. Each cycle uses out_lanes x in_lanes weights, which
// are stored in the order (row phase, column phase, outputs, row tap, column tap, inputs).
template <class CONFIG_T, class data_T, class res_T>
void transposed_conv(hls::stream<data_T> &data, hls::stream<res_T> &res,
                     typename CONFIG_T::weight_t weights[CONFIG_T::row_stride * CONFIG_T::column_stride *
                                                         CONFIG_T::row_taps * CONFIG_T::column_taps *
                                                         CONFIG_T::n_chan * CONFIG_T::n_filt],
                     typename CONFIG_T::bias_t biases[CONFIG_T::n_filt]) {
    typedef typename CONFIG_T::accum_t accum_t;
    const int row_taps = CONFIG_T::row_taps, column_taps = CONFIG_T::column_taps;
    const int in_lanes = CONFIG_T::in_lanes, in_folds = CONFIG_T::n_chan / in_lanes;
    const int out_lanes = CONFIG_T::out_lanes, out_folds = CONFIG_T::n_filt / out_lanes;
    const int multipliers = in_lanes * out_lanes;
    const int reuse = out_folds * row_taps * column_taps * in_folds;
    #pragma HLS ARRAY_RESHAPE variable=weights cyclic factor=multipliers
    #pragma HLS ARRAY_PARTITION variable=biases complete
    static typename data_T::value_type rows[row_taps][CONFIG_T::in_width][CONFIG_T::n_chan];
    #pragma HLS ARRAY_RESHAPE variable=rows complete dim=3

    int rows_read = 0;
    for (int y = CONFIG_T::top; y < CONFIG_T::top + CONFIG_T::out_height; y++) {
        const int last_row = y / CONFIG_T::row_stride;
        for (; rows_read <= last_row && rows_read < CONFIG_T::in_height; rows_read++)
            read_row(data, rows[rows_read % row_taps]);
        for (int x = CONFIG_T::left; x < CONFIG_T::left + CONFIG_T::out_width; x++) {
            const int last_column = x / CONFIG_T::column_stride;
            const int phase = y % CONFIG_T::row_stride * CONFIG_T::column_stride + x % CONFIG_T::column_stride;
            accum_t sums[out_lanes];
            #pragma HLS ARRAY_PARTITION variable=sums complete
            typename res_T::value_type results[CONFIG_T::n_filt];
            #pragma HLS ARRAY_PARTITION variable=results complete

            // The loop nest is flattened, because Vitis removes a one-iteration loop and its pipelining.
            int out_fold = 0, i = 0, j = 0, in_fold = 0;
            for (int cycle = 0; cycle < reuse; cycle++) {
                #pragma HLS PIPELINE II=1
                const int row = last_row - row_taps + 1 + i, column = last_column - column_taps + 1 + j;
                const bool in_bounds = row >= 0 && row < CONFIG_T::in_height && column >= 0 && column < CONFIG_T::in_width;
                const bool is_first = i == 0 && j == 0 && in_fold == 0;
                const bool is_last = i == row_taps - 1 && j == column_taps - 1 && in_fold == in_folds - 1;
                for (int o = 0; o < out_lanes; o++) {
                    accum_t partial_sum = 0;
                    for (int c = 0; c < in_lanes; c++)
                        if (in_bounds)
                            partial_sum += accum_t(rows[row % row_taps][column][in_fold * in_lanes + c] *
                                            weights[(phase * reuse + cycle) * multipliers + o * in_lanes + c]);
                    sums[o] = (is_first ? accum_t(biases[out_fold * out_lanes + o]) : sums[o]) + partial_sum;
                    if (is_last)
                        results[out_fold * out_lanes + o] = sums[o];
                }
                if (increment_modulo(in_fold, in_folds) && increment_modulo(j, column_taps) && increment_modulo(i, row_taps))
                    out_fold++;
            }

            res_T out;
            for (int o = 0; o < CONFIG_T::n_filt; o++) {
                #pragma HLS UNROLL
                out[o] = results[o];
            }
            res.write(out);
        }
    }
    // Drain the input rows whose outputs are all cropped.
    for (; rows_read < CONFIG_T::in_height; rows_read++)
        read_row(data, rows[0]);
}

} // namespace fewpix

#endif
