// A linear layer in whole numbers for AVX2: 7-bit weights times 8-bit inputs, summed in 16 bits.
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

// A tile of 6 tokens by 16 outputs fills the registers. Sums move to 32 bits after each block of inputs.
enum { TOKENS = 6, OUTPUTS = 16, BLOCK = 128, CACHED_BYTES = 256 * 1024 };

// A Hadamard rotation spreads outliers over the row, so that one scale fits it. Rotating both sides keeps their product.
static float rotate_and_round(const float *row, const float *signs, int width, float largest, int8_t *whole) {
    float x[width], peak = 1e-20f, squares = 0;
    for (int i = 0; i < width; i += 8) {
        __m256 v = _mm256_loadu_ps(row + i) * _mm256_loadu_ps(signs + i);
        v = _mm256_permute_ps(v, 0xB1) + v * (__m256){1, -1, 1, -1, 1, -1, 1, -1};
        v = _mm256_permute_ps(v, 0x4E) + v * (__m256){1, 1, -1, -1, 1, 1, -1, -1};
        _mm256_storeu_ps(x + i, _mm256_permute2f128_ps(v, v, 1) + v * (__m256){1, 1, 1, 1, -1, -1, -1, -1});
    }
    for (int half = 8; half < width; half *= 2)
        for (int start = 0; start < width; start += 2 * half)
            for (int i = start; i < start + half; i += 8) {
                __m256 a = _mm256_loadu_ps(x + i), b = _mm256_loadu_ps(x + i + half);
                _mm256_storeu_ps(x + i, a + b);
                _mm256_storeu_ps(x + i + half, a - b);
            }
#pragma omp simd reduction(max : peak) reduction(+ : squares)
    for (int i = 0; i < width; i++) peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak, squares += x[i] * x[i];
    // One huge outlier makes the rotated row flat. At full scale, two such rows would overflow 16 bits.
    float factor = largest / fmaxf(peak, 4.1f * sqrtf(squares / width));
    for (int i = 0; i < width; i++) whole[i] = (int)rintf(x[i] * factor);
    return 1 / (factor * sqrtf(width));
}

void round_rows(const float *rows, const float *signs, int count, int width, int largest, int8_t *whole, float *scales) {
#pragma omp parallel for
    for (long i = 0; i < count; i++) scales[i] = rotate_and_round(rows + i * width, signs, width, largest, whole + i * width);
}

// Inputs are stored plus 128, as the instruction takes them unsigned. Each sum starts at a value that cancels this.
static inline __attribute__((always_inline)) void tile(const int tokens, const int32_t *inputs, const __m256i *weights,
                                                       const __m256i *starts, int width, __m256i totals[TOKENS][2]) {
    for (int block = 0; block < width / BLOCK; block++, starts += 2) {
        __m256i sums[TOKENS][2];
        for (int t = 0; t < tokens; t++) sums[t][0] = starts[0], sums[t][1] = starts[1];
#pragma GCC unroll 2
        for (int step = 0; step < BLOCK / 4; step++, weights += 2, inputs += TOKENS) {
            __m256i low = weights[0], high = weights[1], four, product;
            __builtin_prefetch(weights + 64);
            for (int t = 0; t < tokens; t++)  // written out, to keep the sums in registers
                asm("vpbroadcastd %4, %2; vpmaddubsw %5, %2, %3; vpaddw %3, %0, %0; vpmaddubsw %6, %2, %2; vpaddw %2, %1, %1"
                    : "+x"(sums[t][0]), "+x"(sums[t][1]), "=&x"(four), "=&x"(product)
                    : "m"(inputs[t]), "x"(low), "x"(high));
        }
        for (int t = 0; t < tokens; t++)
            for (int half = 0; half < 2; half++)
                totals[t][half] = _mm256_add_epi32(totals[t][half], _mm256_madd_epi16(sums[t][half], _mm256_set1_epi16(1)));
    }
}

void linear(const float *x, const float *signs, int count, int width, const int8_t *weights, const int16_t *starts,
            const float *weight_scales, int outputs, float *y) {
    int32_t *inputs = malloc((long)(count + TOKENS) * width);
    float scales[count];
    int cached = CACHED_BYTES / width / TOKENS * TOKENS;
#pragma omp parallel
    {
#pragma omp for
        for (long t = 0; t < count; t++) {
            int32_t whole[width / 4];
            scales[t] = rotate_and_round(x + t * width, signs, width, 127, (int8_t *)whole);
            for (int i = 0; i < width / 4; i++) inputs[(t / TOKENS * width / 4 + i) * TOKENS + t % TOKENS] = whole[i] ^ 0x80808080;
        }
        for (long first = 0; first < count; first += cached)
#pragma omp for schedule(dynamic, 16) nowait
            for (long out = 0; out < outputs; out += OUTPUTS)
                for (long t = first; t < count && t < first + cached; t += TOKENS) {
                    __m256i totals[TOKENS][2] = {0};
                    int tokens = count - t < TOKENS ? count - t : TOKENS;
#define TILE(n) \
    if (tokens == n) tile(n, inputs + t * width / 4, (__m256i *)(weights + out * width), (__m256i *)(starts + out * width * 2 / BLOCK), width, totals)
                    TILE(1); TILE(2); TILE(3); TILE(4); TILE(5); TILE(6);
                    for (int i = 0; i < tokens; i++)
                        for (int half = 0; half < 2; half++)
                            _mm256_storeu_ps(y + (t + i) * outputs + out + 8 * half,
                                             _mm256_cvtepi32_ps(totals[i][half]) * _mm256_loadu_ps(weight_scales + out + 8 * half) * scales[t + i]);
                }
    }
    free(inputs);
}
