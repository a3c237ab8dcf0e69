// Compiles a function twice, and picks at load time, so that one wheel serves all x86 processors.
#pragma once
#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define CLONED_FOR_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define CLONED_FOR_AVX2
#endif
