// The vendor's model of a shift register moves every element at every step, which for a line
// buffer takes longer than the convolution. This is a ring buffer, for simulation with g++ only.
#ifndef FEWPIX_AP_SHIFT_REG_H
#define FEWPIX_AP_SHIFT_REG_H

template <class T, unsigned depth> class ap_shift_reg {
  public:
    // Inserts `value`, and returns the value that was inserted `depth` calls earlier.
    T shift(T value) {
        const T oldest = ring[index];
        ring[index] = value;
        index = index + 1 == depth ? 0 : index + 1;
        return oldest;
    }

  private:
    T ring[depth];
    unsigned index = 0;
};

#endif
