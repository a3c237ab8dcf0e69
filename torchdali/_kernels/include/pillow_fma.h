// `a * b + c` as Pillow computes it on this machine. Its compilers fuse that into one rounding on
// Arm but not on x86, which changes some pixels. For a GPU, cuda.py says which the host is.
#pragma once

#if defined(__aarch64__) || defined(HOST_IS_ARM)
#define PILLOW_FUSES
#define PILLOW_FMA(a, b, c) fma((double)(a), (double)(b), (double)(c))
#define PILLOW_FMAF(a, b, c) fmaf(a, b, c)
#else
#define PILLOW_FMA(a, b, c) ((a) * (b) + (c))
#define PILLOW_FMAF(a, b, c) ((a) * (b) + (c))
#endif
