/* Redis's 52-bit geohash and its distances. The order of operations decides the last bit.
 *
 * A score interleaves two 26-bit cell numbers: latitude in the even bits, longitude in the odd.
 * The top edge of either range is a cell of its own, number 2^26, as in Redis.
 */
#ifndef PROBDS_SPHERE_H
#define PROBDS_SPHERE_H

#include <math.h>

#include "compat.h"

#define MAX_LATITUDE 85.05112878
#define EARTH_RADIUS 6372797.560856
#define CELLS 67108864.0
#define HALF_TURN 3.14159265358979323846
#define DEGREE (HALF_TURN / 180)
#define LATITUDE_BITS 0x5555555555555555ULL
#define LONGITUDE_BITS 0xaaaaaaaaaaaaaaaaULL

INLINE uint64_t spread_bits(uint64_t bits) {
    bits = (bits | bits << 16) & 0x0000ffff0000ffffULL;
    bits = (bits | bits << 8) & 0x00ff00ff00ff00ffULL;
    bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0fULL;
    bits = (bits | bits << 2) & 0x3333333333333333ULL;
    return (bits | bits << 1) & LATITUDE_BITS;
}

INLINE int32_t even_bits(uint64_t bits) {
    bits &= LATITUDE_BITS;
    bits = (bits | bits >> 1) & 0x3333333333333333ULL;
    bits = (bits | bits >> 2) & 0x0f0f0f0f0f0f0f0fULL;
    bits = (bits | bits >> 4) & 0x00ff00ff00ff00ffULL;
    bits = (bits | bits >> 8) & 0x0000ffff0000ffffULL;
    return (int32_t)(bits | bits >> 16);
}

INLINE uint64_t interleave(uint32_t x, uint32_t y) { return spread_bits(x) << 1 | spread_bits(y); }

INLINE int32_t cell_of(double degrees, double limit) {
    return (int32_t)((degrees + limit) / (2 * limit) * CELLS);
}

INLINE double cell_edge(int32_t cell, double limit) { return -limit + cell / CELLS * (2 * limit); }

INLINE double cell_middle(int32_t cell, double limit) {
    double middle = (cell_edge(cell, limit) + cell_edge(cell + 1, limit)) / 2;
    return middle > limit ? limit : middle;
}

INLINE int in_range(double lon, double lat) {
    return (fabs(lon) <= 180) & (fabs(lat) <= MAX_LATITUDE);
}

INLINE uint64_t score_of_position(double lon, double lat) {
    uint64_t score = interleave(cell_of(lon, 180), cell_of(lat, MAX_LATITUDE));
    return score & ~(score >> 53); /* at longitude 180, a double has no room for the last bit */
}

INLINE double longitude_of(uint64_t score) { return cell_middle(even_bits(score >> 1), 180); }
INLINE double latitude_of(uint64_t score) { return cell_middle(even_bits(score), MAX_LATITUDE); }

/* For many distances from one position: `cos_lat1` is cos(lat1 * DEGREE). */
static inline double metres_from(double lon1, double lat1, double cos_lat1, double lon2,
                                 double lat2) {
    lat1 *= DEGREE, lat2 *= DEGREE;
    double v = sin((lon2 * DEGREE - lon1 * DEGREE) / 2);
    if (v == 0) return EARTH_RADIUS * fabs(lat2 - lat1);
    double u = sin((lat2 - lat1) / 2), haversine = u * u + cos_lat1 * cos(lat2) * v * v;
    return 2 * EARTH_RADIUS * asin(sqrt(haversine < 1 ? haversine : 1));
}

static inline double metres_between(double lon1, double lat1, double lon2, double lat2) {
    return metres_from(lon1, lat1, cos(lat1 * DEGREE), lon2, lat2);
}

/* Sets `bad` if a position is out of range. Its score is then meaningless. */
INLINE void encode_positions_loop(const double *lon, const double *lat, uint64_t *restrict scores,
                                  size_t count, int *bad) {
    int64_t any = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t good = in_range(lon[i], lat[i]);
        any |= !good;
        scores[i] = score_of_position(good ? lon[i] : 0, good ? lat[i] : 0);
    }
    *bad = (int)any;
}
VECTORISED(encode_positions,
           (const double *lon, const double *lat, uint64_t *scores, size_t count, int *bad),
           (lon, lat, scores, count, bad))

/* sin(x) for |x| <= pi/2, by its series, to a relative 1e-13. Unlike sin, it vectorises. */
INLINE double series_sine(double x) {
    double s = x * x, s2 = s * s, s4 = s2 * s2;
    double low = (1 - s * (1.0 / 6)) + s2 * (1.0 / 120 - s * (1.0 / 5040));
    double high = (1.0 / 362880 - s * (1.0 / 39916800)) +
                  s2 * (1.0 / 6227020800.0 - s * (1.0 / 1307674368000.0));
    return x * (low + s4 * (high + s4 * (1.0 / 355687428096000.0)));
}

/* These two take degrees, from -180 to 180. */
INLINE double sine_of(double degrees) {
    double size = fabs(degrees), folded = size < 180 - size ? size : 180 - size;
    return series_sine(copysign(folded, degrees) * DEGREE);
}

INLINE double cosine_of(double degrees) { return series_sine((90 - fabs(degrees)) * DEGREE); }

/* Each score's position as a point on the unit sphere, to within 1e-13 on each axis. */
INLINE void unit_vectors_loop(const uint64_t *scores, size_t count, double *restrict x,
                              double *restrict y, double *restrict z) {
    for (size_t i = 0; i < count; i++) {
        double lon = longitude_of(scores[i]), lat = latitude_of(scores[i]);
        x[i] = cosine_of(lat) * cosine_of(lon);
        y[i] = cosine_of(lat) * sine_of(lon);
        z[i] = sine_of(lat);
    }
}
VECTORISED(unit_vectors, (const uint64_t *scores, size_t count, double *x, double *y, double *z),
           (scores, count, x, y, z))

/* The haversine of each score's angle from a centre, to a relative 1e-12. It rises with the
 * distance, so it can filter and sort; only what it leaves in doubt needs metres_between. */
INLINE void haversines_loop(const uint64_t *scores, size_t count, double lon, double lat,
                            double cos_lat, double *restrict out) {
    const double pi_rest = 1.2246467991473532e-16; /* pi less its nearest double */
    for (size_t i = 0; i < count; i++) {
        double other_lat = latitude_of(scores[i]) * DEGREE;
        double across = fabs(longitude_of(scores[i]) * DEGREE - lon * DEGREE) / 2;
        double around = HALF_TURN - across + pi_rest;
        double u = series_sine((other_lat - lat * DEGREE) / 2);
        double v = series_sine(across < around ? across : around);
        out[i] = u * u + cos_lat * series_sine(HALF_TURN / 2 - fabs(other_lat)) * v * v;
    }
}
VECTORISED(haversines,
           (const uint64_t *scores, size_t count, double lon, double lat, double cos_lat,
            double *out),
           (scores, count, lon, lat, cos_lat, out))

#endif
