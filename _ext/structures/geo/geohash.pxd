from libc.stdint cimport int32_t, uint32_t, uint64_t


cdef extern from "sphere.h" nogil:
    const double MAX_LATITUDE, EARTH_RADIUS, CELLS, HALF_TURN, DEGREE
    const uint64_t LATITUDE_BITS, LONGITUDE_BITS

    int32_t even_bits(uint64_t bits)
    uint64_t interleave(uint32_t x, uint32_t y)
    int32_t cell_of(double degrees, double limit)
    double cell_edge(int32_t cell, double limit)
    double cell_middle(int32_t cell, double limit)
    bint in_range(double lon, double lat)
    uint64_t score_of_position(double lon, double lat)
    double longitude_of(uint64_t score)
    double latitude_of(uint64_t score)
    double sine_of(double degrees)
    double cosine_of(double degrees)
    double metres_from(double lon1, double lat1, double cos_lat1, double lon2, double lat2)
    double metres_between(double lon1, double lat1, double lon2, double lat2)
    void encode_positions(
        int level, const double* lon, const double* lat, uint64_t* scores, size_t count, int* bad
    )
    void unit_vectors(
        int level, const uint64_t* scores, size_t count, double* x, double* y, double* z
    )
    void haversines(
        int level, const uint64_t* scores, size_t count, double lon, double lat, double cos_lat,
        double* out
    )


cdef inline bint is_geohash(double score) noexcept:
    return 0 <= score < 2.0**54


cdef int check_position(double lon, double lat, double max_latitude) except -1
cdef uint64_t checked_score(double score) except? 0
cpdef double metres_in(object unit) except -1
