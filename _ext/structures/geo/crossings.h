/* Whether the ways from one origin to many points cross an edge, in plain arithmetic.
 *
 * Every lane is a double, so that the loop vectorises. A point whose margin does not stay above 0
 * was too near a line for rounding to be trusted, and needs orientation.h.
 */
#ifndef PROBDS_CROSSINGS_H
#define PROBDS_CROSSINGS_H

#include "orientation.h"

enum { LANES = 128 };

typedef struct {
    double x[LANES], y[LANES];
    double flips[LANES]; /* changes its sign with each crossing */
    double margin[LANES];
} Lanes;

INLINE double least_margin(double margin, double left, double right) {
    double own = fabs(left - right) - (1e-15 * (fabs(left) + fabs(right)) + 1e-290);
    return own < margin ? own : margin;
}

INLINE void cross_edge_loop(Lanes *restrict lanes, size_t count, Point origin, int is_left, Point a,
                            Point b) {
    double away = is_left ? -1 : 1, along_x = (b.x - a.x) * away, along_y = (b.y - a.y) * away;
    Point to_a = {a.x - origin.x, a.y - origin.y}, to_b = {b.x - origin.x, b.y - origin.y};
    for (size_t i = 0; i < count; i++) {
        double x = lanes->x[i] - origin.x, y = lanes->y[i] - origin.y;
        double side_l = along_x * (lanes->y[i] - a.y), side_r = along_y * (lanes->x[i] - a.x);
        double a_l = x * to_a.y, a_r = y * to_a.x, b_l = x * to_b.y, b_r = y * to_b.x;
        double margin = least_margin(lanes->margin[i], side_l, side_r);
        lanes->margin[i] = least_margin(least_margin(margin, a_l, a_r), b_l, b_r);
        double straddles = copysign(1, a_l - a_r) * copysign(1, b_l - b_r);
        lanes->flips[i] *= side_l > side_r ? straddles : 1;
    }
}
VECTORISED(cross_edge, (Lanes *lanes, size_t count, Point origin, int is_left, Point a, Point b),
           (lanes, count, origin, is_left, a, b))

#endif
