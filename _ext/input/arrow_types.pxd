from .arrow_abi cimport ArrowSchema
from .column cimport Column


cdef dict describe(const ArrowSchema* schema, Column* column, Column* dictionary)
