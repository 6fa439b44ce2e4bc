"""Overlays of very many polygons, or very large ones, in time that grows only with their size."""

from collections.abc import Callable

import numpy as np
import shapely

_PIECE_VERTICES = 200
_PIECE_HOLES = 16
_MAX_HALVINGS = 40
"""Only vertices that are piled on one spot are still together after this many."""
"""Up to this many are quicker to join all at once than group by group."""


def polygons_of(geometry: np.ndarray | shapely.Geometry) -> np.ndarray:
    """Return the single polygons in any geometries, without the lines and points that overlays leave."""
    return indexed_polygons(geometry)[0]


def indexed_polygons(geometry: np.ndarray | shapely.Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Return the same, and the index of the geometry that each came from."""
    parts = np.atleast_1d(np.asarray(geometry, object))
    index = np.arange(len(parts))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, whole = shapely.get_parts(parts, return_index=True)
        index = index[whole]
    has_area = shapely.area(parts) > 0
    return parts[has_area], index[has_area]


def dissolve(polygons: np.ndarray) -> np.ndarray:
    """Return the union of many polygons as separate ones, in time that grows only with their number."""
    return polygons_of(shapely.disjoint_subset_union_all(polygons))


def unions(shapes: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the union of the shapes in each group. The groups are numbered from 0."""
    groups = np.split(shapes[np.argsort(group, kind="stable")], np.cumsum(np.bincount(group))[:-1])
    return np.array([shapely.union_all(each) for each in groups], object)


def overlay(polygons: np.ndarray, others: np.ndarray, *, keep_inside: bool) -> np.ndarray:
    """Cut each of `polygons` to its part inside, or outside, `others`, which must not touch along edges."""
    result = np.full(len(polygons), shapely.Polygon()) if keep_inside else polygons.copy()
    mine, theirs = shapely.STRtree(others).query(polygons)
    owners, index = np.unique(mine, return_inverse=True)
    if len(owners):
        near = shapely.multipolygons(others[theirs], indices=index)
        result[owners] = (shapely.intersection if keep_inside else shapely.difference)(polygons[owners], near)
    return result


def touched(
    geometry: np.ndarray, polygons: np.ndarray, predicate: str = "intersects", distance: np.ndarray | None = None
) -> np.ndarray:
    """Tell for each of `geometry` whether some polygon stands in the relation `predicate` to it."""
    found = np.zeros(len(geometry), bool)
    found[shapely.STRtree(geometry).query(polygons, predicate, distance)[1]] = True
    return found


def subdivide(polygons: np.ndarray) -> np.ndarray:
    """Halve polygons again and again until each piece is simple, so that an overlay touches few vertices."""
    return _indexed_pieces(polygons)[0]


def _is_intricate(polygons: np.ndarray) -> np.ndarray:
    return shapely.get_num_coordinates(polygons) > _PIECE_VERTICES


def _indexed_pieces(
    polygons: np.ndarray, needs_halving: Callable[[np.ndarray], np.ndarray] = _is_intricate
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pieces that halving leaves, and the index of the polygon that each came from."""
    pieces, origins, origin = [], [], np.arange(len(polygons))
    for _ in range(_MAX_HALVINGS):
        is_large = needs_halving(polygons)
        pieces.append(polygons[~is_large])
        origins.append(origin[~is_large])
        polygons, origin = polygons[is_large], origin[is_large]
        if not len(polygons):
            break
        polygons, half = indexed_polygons(_halves(polygons))
        origin = np.tile(origin, 2)[half]
    return np.concatenate([*pieces, polygons]), np.concatenate([*origins, origin])


def _halves(polygons: np.ndarray) -> np.ndarray:
    """Cut each polygon across its longer side, and return all the first halves, then all the second."""
    bounds = shapely.bounds(polygons)
    rows, axis = np.arange(len(bounds)), np.argmax(bounds[:, 2:] - bounds[:, :2], 1)
    low, high = bounds.copy(), bounds.copy()
    low[rows, axis + 2] = high[rows, axis] = (bounds[rows, axis] + bounds[rows, axis + 2]) / 2
    return np.concatenate([shapely.intersection(polygons, shapely.box(*half.T)) for half in (low, high)])


def pieces_outside(pieces: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Return what is left of simple pieces outside any polygons, again as simple pieces.

    The ground is cut up first, while that is cheap, so that no overlay meets more than a few holes.
    """
    holes = subdivide(holes)
    marks = shapely.STRtree(shapely.centroid(holes))
    pieces = _indexed_pieces(pieces, lambda each: _holds_many(each, marks))[0]
    piece, hole = shapely.STRtree(holes).query(pieces)
    if len(piece):
        cut, group = np.unique(piece, return_inverse=True)
        pieces[cut] = shapely.difference(pieces[cut], unions(holes[hole], group))
    return subdivide(polygons_of(pieces))


def _holds_many(polygons: np.ndarray, marks: shapely.STRtree) -> np.ndarray:
    is_crowded = np.bincount(marks.query(polygons)[0], minlength=len(polygons)) > _PIECE_HOLES
    return is_crowded & (shapely.area(shapely.envelope(polygons)) > 1)  # no halving parts copies of one polygon


def shared_pieces(shapes: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `shapes` and the common ground of every shape and piece that meet."""
    piece, shape = shapely.STRtree(shapes).query(pieces, "intersects")
    shapely.prepare(pieces)
    common, cut = shapes[shape], ~shapely.covers(pieces[piece], shapes[shape])
    common[cut] = shapely.intersection(common[cut], pieces[piece[cut]])
    return shape, common


def shared_area(shapes: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Return how much of each shape lies in `pieces`, which must not overlap each other."""
    parts, shape = _indexed_pieces(shapes)  # or else every piece would meet every vertex of a large shape
    part, common = shared_pieces(parts, pieces)
    return np.bincount(shape[part], shapely.area(common), len(shapes))


def squares(polygons: np.ndarray, size: float) -> np.ndarray:
    """Return the squares of a map-anchored grid that overlap any of the polygons, from north to south."""
    cells = []
    for west, south, east, north in shapely.bounds(polygons) / size + np.array([1, 1, -1, -1]) * 1e-6:
        cells.append(np.mgrid[np.floor(-north) : np.ceil(-south), np.floor(west) : np.ceil(east)].reshape(2, -1).T)
    row, col = np.unique(np.concatenate(cells), axis=0).T
    boxes = shapely.box(col * size, -(row + 1) * size, (col + 1) * size, -row * size)
    return boxes[touched(boxes, polygons)]
