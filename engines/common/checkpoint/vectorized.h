// For the loops that loading spends its time in. They are plain loops that the compiler vectorises.
#pragma once

// Compiles a function a second time for AVX2, and picks one at start. Such a function must not
// throw. ThreadSanitizer cannot run the code that picks.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HEADGATE_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define HEADGATE_VECTORIZED
#endif
