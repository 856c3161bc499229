"""GeoJSON's polygons and bounding boxes (RFC 7946), checked and read into edges and bounds."""

from collections.abc import Mapping, Set

cimport cython
from libc.math cimport INFINITY, fabs

from .arguments cimport real
from .items cimport loaded
from .locks cimport yield_gil
from .memory cimport buffer_release, buffer_room


cdef enum:
    MAX_PIECES = 10_000_000  # positions, rings and geometries in all
    MAX_DEPTH = 16
    STEP = 1 << 16

cdef double OVERSHOOT = 1e-6  # published borders have longitudes such as 180.00000000000006


cdef inline object array_of(value, str rule):
    """Return a list or a tuple. Reading a number can run code that changes a list."""
    if type(value) is list or type(value) is tuple:
        return value
    if isinstance(value, (str, bytes, Mapping, Set)) or not hasattr(value, "__len__"):
        raise TypeError(f"{rule}, not {type(value).__name__}")
    if len(value) > MAX_PIECES:
        raise ValueError(f"{rule}, and at most {<int>MAX_PIECES:,} long")
    return tuple(value)


@cython.boundscheck(True)
cdef inline Point point_of(position) except *:
    position = array_of(position, "a position must be [lon, lat]")
    if not 2 <= len(position) <= 4:  # an altitude and a measure may follow
        raise ValueError(f"a position must be [lon, lat], not {len(position):,} values")
    cdef Point point = Point(real(position[0], "lon"), real(position[1], "lat"))
    if not (fabs(point.x) <= 180 + OVERSHOOT and fabs(point.y) <= 90 + OVERSHOOT):
        raise ValueError(
            "a position must be [lon, lat] in degrees, within 180 and 90 either way, "
            f"not [{point.x}, {point.y}]"
        )
    return point


cdef object field_of(source, str kind, str name):
    if (value := source.get(name)) is None:
        raise ValueError(f'the {kind} has no "{name}"')
    return value


cdef list shapely_rings(polygon):
    """shapely's `__geo_interface__` takes longer than a whole search."""
    import shapely

    rings = shapely.get_rings(polygon) if shapely.get_num_interior_rings(polygon) else [polygon]
    return [positions for ring in rings if (positions := shapely.get_coordinates(ring).tolist())]


@cython.final
cdef class Outline:
    def __dealloc__(self):
        buffer_release(&self.edges)

    cdef int count_pieces(self, size_t count) except -1:
        cdef size_t before = self.pieces
        self.pieces += count
        if self.pieces > MAX_PIECES:
            raise ValueError(f"a polygon can have at most {<int>MAX_PIECES:,} positions and parts")
        return yield_gil() if self.pieces // STEP != before // STEP else 0

    cdef int read(self, source, int depth) except -1:
        self.count_pieces(1)
        if depth > MAX_DEPTH:
            raise ValueError(f"collections can be nested at most {<int>MAX_DEPTH} deep")
        if type(source) is not dict:
            if isinstance(source, loaded("shapely", "Polygon")):
                return self.read_polygon(shapely_rings(source))
            source = getattr(source, "__geo_interface__", source)
            if not isinstance(source, Mapping):
                raise TypeError(
                    "a polygon must be a GeoJSON dict or have __geo_interface__, "
                    f"not {type(source).__name__}"
                )
        kind = field_of(source, "GeoJSON object", "type")
        if kind == "Polygon":
            self.read_polygon(field_of(source, "Polygon", "coordinates"))
        elif kind == "MultiPolygon":
            polygons = field_of(source, "MultiPolygon", "coordinates")
            for rings in array_of(polygons, "a MultiPolygon must have a list of polygons"):
                self.read_polygon(rings)
        elif kind == "Feature":
            self.read(field_of(source, "Feature", "geometry"), depth + 1)
        elif kind == "FeatureCollection" or kind == "GeometryCollection":
            name = "features" if kind == "FeatureCollection" else "geometries"
            for part in array_of(field_of(source, "collection", name), f"{name} must be a list"):
                self.read(part, depth + 1)
        else:
            raise ValueError(
                f"the type must be Polygon or MultiPolygon, or hold those, not {kind!r:.40}"
            )
        return 0

    cdef int read_polygon(self, rings) except -1:
        cdef size_t number = 0
        self.count_pieces(1)
        for ring in array_of(rings, "a polygon must have a list of rings"):
            try:
                self.read_ring(array_of(ring, "a ring must be a list of positions"))
            except (TypeError, ValueError) as error:
                if type(error) in (TypeError, ValueError):
                    error.args = (f"{error}, in ring {number} of polygon {self.polygons}",)
                raise
            number += 1
        self.polygons += 1
        return 0

    cdef int read_ring(self, positions) except -1:
        cdef size_t count = 0, length = len(positions)
        cdef Point point, first = Point(0, 0), last = first
        self.count_pieces(length + 1)
        cdef Edge* edges = <Edge*>buffer_room(&self.edges, length * sizeof(Edge))
        for position in positions:
            if count == length:
                raise ValueError("the ring grew while it was read")
            point = point_of(position)
            enclose(&self.bounds, point)
            if count:
                edges[count - 1] = Edge(last, point, self.polygons)
            else:
                first = point
            last, count = point, count + 1
            if not count % STEP:
                yield_gil()
        if count < 4:
            raise ValueError(
                f"a ring must have 4 positions or more, the last being the first, not {count}"
            )
        if last.x != first.x or last.y != first.y:
            raise ValueError(
                f"a ring must end at its first position, [{first.x}, {first.y}], "
                f"not at [{last.x}, {last.y}]"
            )
        self.edges.size += (count - 1) * sizeof(Edge)
        return 0


cdef Outline outline_of(object polygon):
    cdef Outline outline = Outline.__new__(Outline)
    outline.bounds = Bounds(INFINITY, INFINITY, -INFINITY, -INFINITY)
    outline.read(polygon, 0)
    return outline


cdef inline double side_of(value, str name, double limit, str advice) except? -1:
    cdef double degrees = real(value, name)
    if not fabs(degrees) <= limit + OVERSHOOT:
        raise ValueError(f"{name} must be from -{limit:g} to {limit:g}, not {degrees}{advice}")
    return max(-limit, min(degrees, limit))


cdef Bounds bounds_of(object bbox) except *:
    cdef str order = "; bbox is (west, south, east, north)"
    cdef str wrapping = "; a box over the antimeridian has its west above its east"
    bbox = array_of(bbox, "bbox must be (west, south, east, north)")
    if len(bbox) != 4:
        raise ValueError(f"bbox must be (west, south, east, north), not {len(bbox):,} values")
    west, south, east, north = bbox
    cdef Bounds bounds = Bounds(
        side_of(west, "west", 180, wrapping),
        side_of(south, "south", 90, order),
        side_of(east, "east", 180, wrapping),
        side_of(north, "north", 90, order),
    )
    if bounds.south > bounds.north:
        raise ValueError(f"south, {bounds.south}, must not be above north, {bounds.north}{order}")
    return bounds
