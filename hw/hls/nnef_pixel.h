// Whole pixels on streams. A pixel is one beat, unless Vitis HLS allows no stream that wide.
#ifndef NNEF_PIXEL_H_
#define NNEF_PIXEL_H_

#include "hls_stream.h"
#include "nnet_types.h"

namespace nnef {

template <class Beat, int channels> using Pixel = nnet::array<typename Beat::value_type, channels>;

template <int channels, class Beat> Pixel<Beat, channels> read_pixel(hls::stream<Beat> &in) {
    #pragma HLS INLINE
    Pixel<Beat, channels> pixel;
    #pragma HLS ARRAY_PARTITION variable=pixel.data complete
    for (unsigned first = 0; first < channels; first += Beat::size) {
        #pragma HLS UNROLL
        const Beat beat = in.read();
        for (unsigned lane = 0; lane < Beat::size; lane++) {
            #pragma HLS UNROLL
            pixel[first + lane] = beat[lane];
        }
    }
    return pixel;
}

template <class Beat, class Whole> void write_pixel(hls::stream<Beat> &out, const Whole &pixel) {
    #pragma HLS INLINE
    for (unsigned first = 0; first < Whole::size; first += Beat::size) {
        #pragma HLS UNROLL
        Beat beat;
        for (unsigned lane = 0; lane < Beat::size; lane++) {
            #pragma HLS UNROLL
            beat[lane] = pixel[first + lane];
        }
        out.write(beat);
    }
}

} // namespace nnef

#endif
