/* Which side of a line a point is on, exactly, so that a point on a boundary is known to be.
 *
 * Plain arithmetic decides unless its result is within its own error. The determinant is then
 * summed without rounding, as an expansion (Shewchuk, 1997).
 */
#ifndef PROBDS_ORIENTATION_H
#define PROBDS_ORIENTATION_H

#include <math.h>

#include "compat.h"

typedef struct {
    double x, y;
} Point;

/* Adds to a sum that is kept as `count` doubles whose bits do not overlap, smallest first. */
static inline int grow_expansion(double *parts, int count, double term) {
    for (int i = 0; i < count; i++) {
        double sum = term + parts[i], taken = sum - term;
        parts[i] = (term - (sum - taken)) + (parts[i] - taken);
        term = sum;
    }
    parts[count] = term;
    return count + 1;
}

static int exact_orientation(Point a, Point b, Point p) {
    const double factors[6][2] = {{a.x, b.y},  {b.x, p.y},  {p.x, a.y},
                                  {-a.y, b.x}, {-b.y, p.x}, {-p.y, a.x}};
    const double scale = 0x1p500; /* so that a tiny coordinate's products do not underflow */
    double parts[12];
    int count = 0;
    for (int i = 0; i < 6; i++) {
        double one = factors[i][0] * scale, other = factors[i][1] * scale, product = one * other;
        count = grow_expansion(parts, count, fma(one, other, -product));
        count = grow_expansion(parts, count, product);
    }
    while (count > 1 && parts[count - 1] == 0) count--;
    return (parts[count - 1] > 0) - (parts[count - 1] < 0);
}

/* 1 if p is to the left of the line from a to b, -1 if to the right, and 0 if on it. */
INLINE int orientation(Point a, Point b, Point p) {
    double one = (b.x - a.x) * (p.y - a.y), other = (b.y - a.y) * (p.x - a.x);
    if (fabs(one - other) > 1e-15 * (fabs(one) + fabs(other)) + 1e-300)
        return 2 * (one > other) - 1;
    return exact_orientation(a, b, p);
}

#endif
