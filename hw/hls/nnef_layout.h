// Kernels of nnef-fpga that move codes without changing them.
#ifndef NNEF_LAYOUT_H_
#define NNEF_LAYOUT_H_

#include "ap_int.h"
#include "hls_stream.h"
#include "nnef_pixel.h"

namespace nnef {

// Drives an output port, or a fork.
template <class C, class In, class Out> void send(hls::stream<In> &in, hls::stream<Out> &out) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = x[c];
        write_pixel(out, y);
    }
}

// Pads with a code a channel, and drops rows and columns. Each step along an axis reads (bit 0),
// writes (bit 1) or does both; a pixel that is written without being read is padding.
template <class C, class In, class Out>
void pad(hls::stream<In> &in, hls::stream<Out> &out, typename C::rows_t rows[C::row_steps],
         typename C::columns_t columns[C::column_steps], typename C::fill_t fill[C::channels]) {
    #pragma HLS ARRAY_PARTITION variable=fill complete
    for (int i = 0; i < C::row_steps; i++) {
        for (int j = 0; j < C::column_steps; j++) {
            #pragma HLS PIPELINE
            const int step = rows[i].to_int() & columns[j].to_int();
            Pixel<Out, C::channels> y;
            if (step & 1) {
                const auto x = read_pixel<C::channels_a>(in);
                for (int c = 0; c < C::channels; c++)
                    y[c] = x[c];
            } else {
                for (int c = 0; c < C::channels; c++)
                    y[c] = fill[c];
            }
            if (step & 2)
                write_pixel(out, y);
        }
    }
}

// Output (i, j) is input (rows[i], columns[j]), or the fill if either is -1.
template <class C, class In, class Out>
void replay(hls::stream<In> &in, hls::stream<Out> &out, typename C::rows_t rows[C::out_height],
            typename C::columns_t columns[C::out_width], typename C::fill_t fill[C::channels]) {
    #pragma HLS ARRAY_PARTITION variable=fill complete
    static typename In::value_type held[C::held_rows][C::in_width][C::channels_a];
    #pragma HLS ARRAY_RESHAPE variable=held complete dim=3
    int arrived = 0;
    for (int i = 0; i < C::out_height; i++) {
        const int row = rows[i].to_int();
        for (; arrived <= row; arrived++) {
            for (int j = 0; j < C::in_width; j++) {
                #pragma HLS PIPELINE
                const auto x = read_pixel<C::channels_a>(in);
                for (int c = 0; c < C::channels_a; c++)
                    held[arrived % C::held_rows][j][c] = x[c];
            }
        }
        for (int j = 0; j < C::out_width; j++) {
            #pragma HLS PIPELINE
            const int column = columns[j].to_int();
            Pixel<Out, C::channels> y;
            for (int c = 0; c < C::channels; c++) {
                if (row < 0 || column < 0)
                    y[c] = fill[c];
                else
                    y[c] = held[row % C::held_rows][column][c];
            }
            write_pixel(out, y);
        }
    }
    for (int p = arrived * C::in_width; p < C::in_height * C::in_width; p++) {
        #pragma HLS PIPELINE
        read_pixel<C::channels_a>(in);
    }
}

template <class C, class In, class Out>
void select(hls::stream<In> &in, hls::stream<Out> &out,
            typename C::indices_t indices[C::channels]) {
    #pragma HLS ARRAY_PARTITION variable=indices complete
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = x[indices[c].to_int()];
        write_pixel(out, y);
    }
}

template <class C, class A, class B, class Out>
void concat(hls::stream<A> &in_a, hls::stream<B> &in_b, hls::stream<Out> &out) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE
        const auto a = read_pixel<C::channels_a>(in_a);
        const auto b = read_pixel<C::channels_b>(in_b);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels_a; c++)
            y[c] = a[c];
        for (int c = 0; c < C::channels_b; c++)
            y[C::channels_a + c] = b[c];
        write_pixel(out, y);
    }
}

// Cuts the same codes into other pixels, C::group at a time. Unlike nnet::repack_stream, neither
// pixel need be a multiple of the other.
template <class C, class In, class Out> void repack(hls::stream<In> &in, hls::stream<Out> &out) {
    Pixel<In, C::channels_a> x;
    Pixel<Out, C::channels> y;
    unsigned from = 0, to = 0;
    for (unsigned step = 0; step < C::pixels * C::channels / C::group; step++) {
        #pragma HLS PIPELINE
        if (from == 0)
            x = read_pixel<C::channels_a>(in);
        for (int c = 0; c < C::group; c++)
            y[to + c] = x[from + c];
        from = from + C::group == C::channels_a ? 0 : from + C::group;
        to = to + C::group == C::channels ? 0 : to + C::group;
        if (to == 0)
            write_pixel(out, y);
    }
}

} // namespace nnef

#endif
