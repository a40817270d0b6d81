// Comes before every kernel. It is precompiled: parsing CuPy's headers takes longer than compiling most kernels.
#include "device.h"

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
