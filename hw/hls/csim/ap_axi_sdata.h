// A stub of the Vitis header of this name, which hls4ml's copy of the vendor's types omits. It
// defines what the wrapper uses, for simulation with g++. Synthesis uses the vendor's header.
#ifndef FEWPIX_AP_AXI_SDATA_H
#define FEWPIX_AP_AXI_SDATA_H

#include "ap_int.h"

template <int data_bits, int user_bits, int id_bits, int dest_bits> struct ap_axiu {
    ap_uint<data_bits> data;
    ap_uint<data_bits / 8> keep, strb;
    ap_uint<1> last;
};

#endif
