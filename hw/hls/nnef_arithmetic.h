// Kernels of nnef-fpga for the integer arithmetic that hls4ml has no exact layer for.
// Sums and products of ap_int grow as wide as they need, so none overflows.
#ifndef NNEF_ARITHMETIC_H_
#define NNEF_ARITHMETIC_H_

#include "ap_int.h"
#include "hls_stream.h"
#include "nnef_pixel.h"
#include "nnet_pooling_stream.h"

namespace nnef {

enum Function { SUM, MAX_OF, MIN_OF, ARGMAX, ARGMIN };

template <int function, class T> T combine(T a, T b) {
    #pragma HLS INLINE
    if (function == SUM)
        return a + b;
    return (function == MAX_OF ? a > b : a < b) ? a : b;
}

// Rounds accumulators to codes. The multiplier, addend and shift of each channel are proven to
// give the exact code for every accumulator that can occur.
template <class C, class In, class Out>
void requantize(hls::stream<In> &in, hls::stream<Out> &out, typename C::base_t base[C::channels],
                typename C::span_t span[C::channels],
                typename C::multiplier_t multiplier[C::channels],
                typename C::addend_t addend[C::channels], typename C::shift_t shift[C::channels],
                typename C::first_t first[C::channels], typename C::last_t last[C::channels],
                typename C::falling_t falling[C::channels]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++) {
            const auto u = x[c] - base[c];
            ap_int<Out::value_type::width + 1> code;
            if (u < 0)
                code = first[c];
            else if (u >= span[c])
                code = last[c];
            else
                code = (typename C::span_t(u) * multiplier[c] + addend[c]) >> shift[c].to_int();
            if (falling[c] != 0)
                code = ~code;
            y[c] = code;
        }
        write_pixel(out, y);
    }
}

// Any function of an accumulator, by a binary search of its thresholds. The last is never reached.
template <class C, class In, class Out>
void staircase(hls::stream<In> &in, hls::stream<Out> &out,
               typename C::thresholds_t thresholds[C::channels * C::steps],
               typename C::codes_t codes[C::channels * C::steps]) {
    for (int p = 0; p < C::pixels; p++) {
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++) {
            #pragma HLS PIPELINE
            int passed = 0;
            for (int bit = C::search_bits - 1; bit >= 0; bit--) {
                const int trial = passed | (1 << bit);
                if (trial <= C::steps && thresholds[c * C::steps + trial - 1] <= x[c])
                    passed = trial;
            }
            y[c] = codes[c * C::steps + passed];
        }
        write_pixel(out, y);
    }
}

template <class C, class In, class Out>
void scale(hls::stream<In> &in, hls::stream<Out> &out, typename C::factor_t factor[C::channels]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = x[c] * factor[c];
        write_pixel(out, y);
    }
}

// Adds codes of two scales, without rounding either.
template <class C, class A, class B, class Out>
void add(hls::stream<A> &in_a, hls::stream<B> &in_b, hls::stream<Out> &out,
         typename C::factor_a_t factor_a[C::channels],
         typename C::factor_b_t factor_b[C::channels]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto a = read_pixel<C::channels_a>(in_a);
        const auto b = read_pixel<C::channels_b>(in_b);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = a[c] * factor_a[c] + b[c] * factor_b[c];
        write_pixel(out, y);
    }
}

template <class C, class A, class B, class Out>
void multiply(hls::stream<A> &in_a, hls::stream<B> &in_b, hls::stream<Out> &out,
              typename C::zero_a_t zero_a[C::channels], typename C::zero_b_t zero_b[C::channels]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto a = read_pixel<C::channels_a>(in_a);
        const auto b = read_pixel<C::channels_b>(in_b);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = (a[c] - zero_a[c]) * (b[c] - zero_b[c]);
        write_pixel(out, y);
    }
}

template <class C, class In, class Out>
void position_scale(hls::stream<In> &in, hls::stream<Out> &out,
                    typename C::zero_t zero[C::channels],
                    typename C::rows_t rows[C::height], typename C::columns_t columns[C::width]) {
    for (int i = 0; i < C::height; i++) {
        for (int j = 0; j < C::width; j++) {
            #pragma HLS PIPELINE II=C::reuse_factor
            const auto x = read_pixel<C::channels_a>(in);
            Pixel<Out, C::channels> y;
            for (int c = 0; c < C::channels; c++)
                y[c] = (x[c] - zero[c]) * (rows[i] * columns[j]);
            write_pixel(out, y);
        }
    }
}

template <class C, class A, class B, class Out>
void extremum(hls::stream<A> &in_a, hls::stream<B> &in_b, hls::stream<Out> &out) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto a = read_pixel<C::channels_a>(in_a);
        const auto b = read_pixel<C::channels_b>(in_b);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = combine<C::function, decltype(a[c] - b[c])>(a[c], b[c]);
        write_pixel(out, y);
    }
}

template <class C, class In, class Out>
void look_up(hls::stream<In> &in, hls::stream<Out> &out,
             typename C::entries_t entries[C::entry_count]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto x = read_pixel<C::channels_a>(in);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++)
            y[c] = entries[c * C::channel_step + (x[c].to_int() - C::low_a)];
        write_pixel(out, y);
    }
}

template <class C, class A, class B, class Out>
void look_up_pair(hls::stream<A> &in_a, hls::stream<B> &in_b, hls::stream<Out> &out,
                  typename C::entries_t entries[C::entry_count]) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto a = read_pixel<C::channels_a>(in_a);
        const auto b = read_pixel<C::channels_b>(in_b);
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels; c++) {
            const int row = a[c].to_int() - C::low_a, column = b[c].to_int() - C::low_b;
            y[c] = entries[c * C::channel_step + row * C::codes_b + column];
        }
        write_pixel(out, y);
    }
}

// A sum that is not divided, so that the requantizer after it rounds only once.
template <class C, class In, class Out>
void reduce_pixels(hls::stream<In> &in, hls::stream<Out> &out) {
    typedef typename Out::value_type value_t;
    Pixel<Out, C::channels> y;
    for (int p = 0; p < C::taps; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        const auto x = read_pixel<C::channels_a>(in);
        for (int c = 0; c < C::channels; c++)
            y[c] = p == 0 ? value_t(x[c]) : combine<C::function, value_t>(y[c], x[c]);
    }
    write_pixel(out, y);
}

// Of equal codes, the first gives the index.
template <class C, class In, class Out>
void reduce_channels(hls::stream<In> &in, hls::stream<Out> &out) {
    for (int p = 0; p < C::pixels; p++) {
        #pragma HLS PIPELINE
        const auto x = read_pixel<C::channels_a>(in);
        typename In::value_type best = x[0];
        Pixel<Out, C::channels> y;
        y[0] = C::function < ARGMAX ? x[0] : typename In::value_type(0);
        for (int c = 1; c < C::channels_a; c++) {
            if (C::function < ARGMAX) {
                y[0] = combine<C::function, typename Out::value_type>(y[0], x[c]);
            } else if (C::function == ARGMAX ? x[c] > best : x[c] < best) {
                best = x[c];
                y[0] = c;
            }
        }
        write_pixel(out, y);
    }
}

template <class C> struct max_pool_config : C {
    static const nnet::Pool_Op pool_op = nnet::Max;
};

// hls4ml's own line buffer, which nnet::pooling2d_cl allows only for windows that do not overlap.
template <class C, class In, class Out>
void overlapping_max_pool(hls::stream<In> &in, hls::stream<Out> &out) {
    static ap_shift_reg<typename In::value_type, C::in_width> lines[MAX(C::pool_height - 1, 1)]
                                                                   [C::n_filt];
    #pragma HLS ARRAY_PARTITION variable=lines complete dim=2
    for (int p = 0; p < C::in_height * C::in_width; p++) {
        #pragma HLS PIPELINE II=C::reuse_factor
        nnet::compute_pool_buffer_2d<In, Out, max_pool_config<C>>(in.read(), lines, out);
    }
}

// zero_point + round(power * gain / sum of powers), where gain is a numerator and a denominator.
template <class C, class In, class Out>
void softmax(hls::stream<In> &in, hls::stream<Out> &out,
             typename C::powers_t powers[C::power_count], typename C::gain_t gain[2]) {
    for (int p = 0; p < C::pixels; p++) {
        const auto x = read_pixel<C::channels_a>(in);
        typename In::value_type largest = x[0];
        for (int c = 1; c < C::channels_a; c++) {
            #pragma HLS PIPELINE
            largest = combine<MAX_OF>(largest, x[c]);
        }
        typename C::total_t total = 0;
        for (int c = 0; c < C::channels_a; c++) {
            #pragma HLS PIPELINE
            total += powers[(largest - x[c]).to_int()];
        }
        const auto divisor = total * gain[1];
        Pixel<Out, C::channels> y;
        for (int c = 0; c < C::channels_a; c++) {
            const auto scaled = powers[(largest - x[c]).to_int()] * gain[0];
            const auto code = (scaled + scaled + divisor) / (divisor + divisor) + C::zero_point;
            if (code < C::low)
                y[c] = C::low;
            else if (code > C::high)
                y[c] = C::high;
            else
                y[c] = code;
        }
        write_pixel(out, y);
    }
}

} // namespace nnef

#endif
