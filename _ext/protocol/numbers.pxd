cpdef object parse_int(bytes word)
cpdef object parse_float(bytes word, bint saturate=*)
cpdef bytes format_double(double value)
