/* The quadtree's inner loops. A gap is the square of a straight distance in space.
 *
 * Compilers make branches of these, so AVX2 has its own. Both paths give the same bits.
 */
#ifndef PROBDS_GAPS_H
#define PROBDS_GAPS_H

#include <math.h>

#include "compat.h"

enum { WAYS = 8, BUCKET = 32 };

typedef struct {
    double least[3][WAYS], most[3][WAYS];
} Boxes;

INLINE double lesser(double one, double other) { return one < other ? one : other; }
INLINE double greater(double one, double other) { return one > other ? one : other; }

#ifdef HAVE_X86_VECTORS
AVX2 INLINE __m256d least_everywhere(__m256d four) {
    four = _mm256_min_pd(four, _mm256_permute2f128_pd(four, four, 1));
    return _mm256_min_pd(four, _mm256_permute_pd(four, 5));
}

AVX2 INLINE uint32_t within_avx2(const double *gaps, int count, __m256d reach) {
    uint32_t mask = 0;
    for (int i = 0; i < count; i += 4) {
        __m256d is_within = _mm256_cmp_pd(_mm256_loadu_pd(gaps + i), reach, _CMP_LE_OQ);
        mask |= (uint32_t)_mm256_movemask_pd(is_within) << i;
    }
    return mask;
}

AVX2 static uint32_t ways_within_avx2(const double *gaps, double reach) {
    return within_avx2(gaps, WAYS, _mm256_set1_pd(reach));
}

AVX2 static uint32_t points_within_avx2(const double *gaps, double reach) {
    return within_avx2(gaps, BUCKET, _mm256_set1_pd(reach));
}

AVX2 static int box_gaps_avx2(const Boxes *boxes, const double *query, double *gaps) {
    __m256d least = _mm256_set1_pd(INFINITY), zero = _mm256_setzero_pd();
    for (int way = 0; way < WAYS; way += 4) {
        __m256d gap = zero;
        for (int axis = 0; axis < 3; axis++) {
            __m256d at = _mm256_set1_pd(query[axis]);
            __m256d below = _mm256_sub_pd(_mm256_loadu_pd(boxes->least[axis] + way), at);
            __m256d above = _mm256_sub_pd(at, _mm256_loadu_pd(boxes->most[axis] + way));
            __m256d outside = _mm256_max_pd(_mm256_max_pd(below, above), zero);
            gap = _mm256_add_pd(gap, _mm256_mul_pd(outside, outside));
        }
        _mm256_storeu_pd(gaps + way, gap);
        least = _mm256_min_pd(least, gap);
    }
    return trailing_zeros(within_avx2(gaps, WAYS, least_everywhere(least)));
}

AVX2 static double point_gaps_avx2(const double *x, size_t stride, size_t count,
                                   const double *query, double *gaps) {
    __m256d least = _mm256_set1_pd(INFINITY);
    for (int i = 0; i < BUCKET; i += 4) _mm256_storeu_pd(gaps + i, least);
    for (size_t i = 0; i < count; i += 4) {
        __m256d gap = _mm256_setzero_pd();
        for (int axis = 0; axis < 3; axis++) {
            __m256d at = _mm256_set1_pd(query[axis]);
            __m256d step = _mm256_sub_pd(_mm256_loadu_pd(x + axis * stride + i), at);
            gap = _mm256_add_pd(gap, _mm256_mul_pd(step, step));
        }
        _mm256_storeu_pd(gaps + i, gap);
        least = _mm256_min_pd(least, gap);
    }
    return _mm256_cvtsd_f64(least_everywhere(least));
}

#define RETURN_IF_AVX2(level, call) if (level >= VECTOR_AVX2) return call
#else
#define RETURN_IF_AVX2(level, call) (void)level
#endif

INLINE uint32_t within(const double *gaps, int count, double reach) {
    uint32_t mask = 0;
    for (int i = 0; i < count; i++) mask |= (uint32_t)(gaps[i] <= reach) << i;
    return mask;
}

/* These two return a bit for each gap that is within reach. */
INLINE uint32_t ways_within(int level, const double *gaps, double reach) {
    RETURN_IF_AVX2(level, ways_within_avx2(gaps, reach));
    return within(gaps, WAYS, reach);
}

INLINE uint32_t points_within(int level, const double *gaps, double reach) {
    RETURN_IF_AVX2(level, points_within_avx2(gaps, reach));
    return within(gaps, BUCKET, reach);
}

/* Finds the gap to each box, and returns the first of the nearest. */
INLINE int box_gaps(int level, const Boxes *boxes, const double *query, double *gaps) {
    RETURN_IF_AVX2(level, box_gaps_avx2(boxes, query, gaps));
    int nearest = 0;
    for (int way = 0; way < WAYS; way++) {
        gaps[way] = 0;
        for (int axis = 0; axis < 3; axis++) {
            double at = query[axis];
            double step = at - lesser(greater(at, boxes->least[axis][way]), boxes->most[axis][way]);
            gaps[way] += step * step;
        }
        nearest = gaps[way] < gaps[nearest] ? way : nearest;
    }
    return nearest;
}

/* Fills BUCKET gaps, and returns the least. `count` is a multiple of 4; the rest are infinite. */
INLINE double point_gaps(int level, const double *x, size_t stride, size_t count,
                         const double *query, double *gaps) {
    RETURN_IF_AVX2(level, point_gaps_avx2(x, stride, count, query, gaps));
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        gaps[i] = 0;
        for (int axis = 0; axis < 3; axis++) {
            double step = x[axis * stride + i] - query[axis];
            gaps[i] += step * step;
        }
        least = lesser(least, gaps[i]);
    }
    for (size_t i = count; i < BUCKET; i++) gaps[i] = INFINITY;
    return least;
}

#endif
