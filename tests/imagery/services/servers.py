"""Servers on loopback. MapServer and MapProxy are the real programs. ArcGIS and STAC are mocks, from their specs."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import rasterio
from rasterio.transform import from_bounds
from rasterio.warp import Resampling, reproject, transform_bounds

from ...scenery import needs

NORTHING_FIRST = "EPSG:4839"
"""Germany's Lambert grid."""
HALF_WORLD = 20037508.342789244


@dataclass
class Request:
    url: str
    headers: object
    body: object
    at: float

    @property
    def path(self):
        return urlsplit(self.url).path

    @property
    def query(self):
        return {name.lower(): value for name, value in parse_qsl(urlsplit(self.url).query, keep_blank_values=True)}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers, json.loads(body or "null"), time.monotonic())
        with server.lock:
            server.requests.append(request)
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(server.latency_s)
        answer = server.interfere(request) or server.answer(request)
        status, headers, body = (200, {}, json.dumps(answer).encode()) if isinstance(answer, dict) else answer
        if status == 200 and (wanted := self.headers.get("Range")):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            last = min(last, len(body) - 1)
            headers = headers | {"Content-Range": f"bytes {first}-{last}/{len(body)}"}
            status, body = 206, body[first : last + 1]
        with server.lock:
            server.busy -= 1
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    do_POST = do_HEAD = do_GET


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, address):
        with suppress(ConnectionError):
            raise


@contextmanager
def serve(answer, latency_s=0):
    """`answer` gives JSON, or a status, headers and a body. So may the server's `interfere`, which is asked first."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.interfere, server.latency_s = answer, lambda request: None, latency_s
        server.requests, server.lock, server.busy, server.most_busy = [], threading.Lock(), 0, 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def mapserver(folder, image):
    """Return the `answer` of MapServer's CGI program, with one layer for each CRS."""
    program = shutil.which("mapserv")
    needs(program, "MapServer is not installed")
    with rasterio.open(image) as file:
        crs, extent = file.crs.to_string().lower(), " ".join(map(str, file.bounds))
    layers = "".join(
        f"""LAYER NAME "{name}" TYPE RASTER DATA "{image}" PROCESSING "RESAMPLE=BILINEAR" PROJECTION "init={crs}" END
        METADATA "wms_title" "Flight {name}" "wms_attribution_title" "© The City" END END\n"""
        for name in ("ortho", "older")
    )
    (folder / "city.map").write_text(
        f"""MAP NAME "city" EXTENT {extent} MAXSIZE 800 PROJECTION "init={crs}" END
        OUTPUTFORMAT NAME "jpeg" DRIVER "AGG/JPEG" MIMETYPE "image/jpeg" FORMATOPTION "QUALITY=90" END
        WEB METADATA "wms_enable_request" "*" "wms_title" "City" "wms_srs" "{crs} EPSG:3857 {NORTHING_FIRST} EPSG:4326"
        END END {layers} END""",
        "utf-8",
    )
    (folder / "mapserver.conf").write_text(f'CONFIG ENV MS_MAPFILE "{folder / "city.map"}" END END')
    drawn = {}

    def answer(request):
        host, _, port = request.headers["Host"].partition(":")
        environment = {"PATH": os.defpath, "MAPSERVER_CONFIG_FILE": str(folder / "mapserver.conf")}
        environment |= {"REQUEST_METHOD": "GET", "QUERY_STRING": urlsplit(request.url).query, "PROJ_NETWORK": "OFF"}
        environment |= {"SERVER_NAME": host, "SERVER_PORT": port, "SCRIPT_NAME": request.path}
        if (key := (port, request.url)) not in drawn:
            drawn[key] = subprocess.run([program], env=environment, capture_output=True).stdout
        head, _, body = drawn[key].partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body

    return answer


def mapproxy(folder, wms, image):
    """Return the `answer` of MapProxy, which serves a WMS in Web Mercator and in a grid with northing first."""
    from mapproxy.wsgiapp import make_wsgi_app
    from werkzeug.test import Client

    with rasterio.open(image) as file:
        coverage = {"bbox": list(file.bounds), "srs": file.crs.to_string()}
    grid = {"srs": NORTHING_FIRST, "bbox": [-400_000, -500_000, 400_000, 500_000], "origin": "nw"}
    source = {"type": "wms", "req": {"url": wms, "layers": "ortho"}, "coverage": coverage}
    cache = {
        "sources": ["wms"],
        "grids": ["mercator", "national"],
        "format": "image/jpeg",
        "request_format": "image/png",
    }
    settings = {
        "services": {
            "wmts": {"kvp": True, "restful": True, "md": {"title": "City", "contact": {"organization": "The City"}}},
            "tms": {"use_grid_names": True},
        },
        "layers": [{"name": "ortho", "title": "Flight", "sources": ["ortho"]}],
        "caches": {"ortho": cache | {"meta_size": [3, 3], "meta_buffer": 0}},
        "sources": {"wms": source | {"supported_srs": ["EPSG:3857", NORTHING_FIRST]}},
        "grids": {
            "mercator": {"base": "GLOBAL_WEBMERCATOR", "num_levels": 22},
            "national": grid | {"res": [2, 0.5, 0.25, 0.125, 0.0625]},
        },
        "globals": {"cache": {"base_dir": str(folder)}, "image": {"jpeg_quality": 90}},
    }
    (folder / "mapproxy.yaml").write_text(json.dumps(settings))
    application = make_wsgi_app(str(folder / "mapproxy.yaml"))

    def answer(request):
        response = Client(application).get(request.url, base_url=f"http://{request.headers['Host']}")
        return response.status_code, {"Content-Type": response.content_type}, response.data

    return answer


class Painter:
    """Draws any box of an image."""

    def __init__(self, image):
        with rasterio.open(image) as file:
            self._pixels, self._place, self.crs, self.bounds = file.read(), file.transform, file.crs, file.bounds
        self._tiles = {}

    def extent(self, crs):
        return transform_bounds(self.crs, crs, *self.bounds)

    def draw(self, bounds, crs, width, height):
        """Return a PNG, which is transparent off the image, or None if all of it is."""
        picture, place = np.zeros((4, height, width), np.uint8), from_bounds(*bounds, width, height)
        where = {"src_transform": self._place, "src_crs": self.crs, "dst_transform": place, "dst_crs": crs}
        reproject(self._pixels[::-1], picture, **where, resampling=Resampling.bilinear, dst_alpha=4)
        return cv2.imencode(".png", picture.transpose(1, 2, 0))[1].tobytes() if picture[3].any() else None

    def tile(self, z, x, y, side=256):
        if (z, x, y, side) not in self._tiles:
            size = 2 * HALF_WORLD / 2**z
            west, north = x * size - HALF_WORLD, HALF_WORLD - y * size
            self._tiles[z, x, y, side] = self.draw((west, north - size, west + size, north), "EPSG:3857", side, side)
        return self._tiles[z, x, y, side]

    def tiles(self, z):
        """Return x and y of the tiles under the image."""
        west, south, east, north = (np.array(self.extent("EPSG:3857")) / HALF_WORLD * [1, -1, 1, -1] + 1) * 2 ** (z - 1)
        return [(x, y) for x in range(int(west), int(east) + 1) for y in range(int(north), int(south) + 1)]


def picture(png):
    return (200, {"Content-Type": "image/png"}, png) if png else (404, {"Content-Type": "text/html"}, b"<p>No tile")


def xyz(painter, zooms=range(23), side=256):
    """Return the `answer` of a plain tile server, for paths that end in z/x/y.png."""

    def answer(request):
        z, x, y = map(int, request.path.removesuffix(".png").split("/")[-3:])
        return picture(z in zooms and painter.tile(z, x, y, side))

    return answer


def arcgis(painter):
    """Return the `answer` of a mock with Cached/MapServer, Drawn/MapServer and Ortho/ImageServer, behind a token."""

    def description(crs, reference):
        extent = dict(zip(("xmin", "ymin", "xmax", "ymax"), painter.extent(crs), strict=True))
        limits = {"maxImageWidth": 900, "maxImageHeight": 700, "copyrightText": "The <b>City</b>"}
        return limits | {"spatialReference": reference, "fullExtent": extent | {"spatialReference": reference}}

    mercator = {"wkid": 102100, "latestWkid": 3857}
    steps = [2 * HALF_WORLD / 256 / 2**z for z in range(24)]
    lods = [{"level": z, "resolution": step, "scale": step * 96 / 0.0254} for z, step in enumerate(steps)]
    scheme = {"rows": 256, "cols": 256, "origin": {"x": -HALF_WORLD, "y": HALF_WORLD}, "lods": lods}
    layers = [{"id": number, "name": name, "parentLayerId": -1} for number, name in enumerate(["Roads", "Ortho"])]
    services = {
        "Cached": description("EPSG:3857", mercator) | {"singleFusedMapCache": True, "tileInfo": scheme},
        "Drawn": description(NORTHING_FIRST, {"wkid": 4839}) | {"singleFusedMapCache": False, "layers": layers},
        "Ortho": description(NORTHING_FIRST, {"wkid": 4839}) | {"pixelSizeX": 0.1, "bandCount": 3, "pixelType": "U8"},
    }

    def answer(request):
        query, (name, kind, *operation) = request.query, request.path.strip("/").split("/")[2:]
        if query.get("token") != "SECRET":
            return {"error": {"code": 499, "message": "Token Required", "details": []}}
        if not operation:
            return services[name] if query["f"] == "json" else (200, {"Content-Type": "text/html"}, b"<html>")
        if operation[0] == "tile":
            z, y, x = map(int, operation[1:])
            return picture(painter.tile(z, x, y))
        width, height = map(int, query["size"].split(","))
        is_right = operation == ["export" if kind == "MapServer" else "exportImage"] and query["f"] == "image"
        if not is_right or width > 900 or height > 700 or (name == "Drawn" and query.get("layers") != "show:1"):
            return {"error": {"code": 400, "message": "Invalid or missing input parameters.", "details": []}}
        drawn = painter.draw(map(float, query["bbox"].split(",")), f"EPSG:{query['imagesr']}", width, height)
        return picture(drawn or cv2.imencode(".png", np.zeros((height, width, 4), np.uint8))[1].tobytes())

    return answer


def stac_item(path, href, date):
    with rasterio.open(path) as file:
        west, south, east, north = bbox = transform_bounds(file.crs, "EPSG:4326", *file.bounds)
    ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    tiff = "image/tiff; application=geotiff"
    assets = {
        "thumbnail": {"href": "thumbnail.png", "type": "image/png", "roles": ["thumbnail"]},
        "dsm": {"href": "dsm.tif", "type": tiff, "roles": ["data"]},
        "coarse": {"href": "coarse.tif", "type": tiff, "roles": ["visual"], "gsd": 2},
        "fine": {"href": href, "type": tiff, "roles": ["visual"], "gsd": 0.1},
    }
    place = {"bbox": bbox, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    facts = {"id": f"{path.stem}-{date[:4]}", "collection": "ortho", "properties": {"datetime": date}}
    links = [{"rel": "collection", "href": "/collections/ortho"}]
    return {"type": "Feature", "stac_version": "1.0.0", **facts, **place, "assets": assets, "links": links}


def stac_api(files, dates):
    """Return the `answer` of a mock with an item for each file and date, one on a page. A search pages by POST."""
    items = [stac_item(path, f"/files/{path.name}", date) for date in dates for path in files]
    links = [{"rel": "items", "href": "/collections/ortho/items"}]
    providers = [{"name": "The City", "roles": ["licensor"]}, {"name": "A Cloud", "roles": ["host"]}]
    collection = {"type": "Collection", "stac_version": "1.0.0", "id": "ortho", "extent": {}, "links": links}
    documents = {
        "/": {"stac_version": "1.0.0", "conformsTo": [], "links": [{"rel": "data", "href": "/collections"}]},
        "/collections": {"collections": [collection | {"providers": providers}, collection | {"id": "lidar"}]},
        "/collections/ortho": collection | {"providers": providers},
        **{f"/collections/ortho/items/{item['id']}": item for item in items},
    }

    def answer(request):
        if request.path.startswith("/files/"):
            path = files[0].with_name(request.path.removeprefix("/files/"))
            return (200, {"ETag": '"1"'}, path.read_bytes()) if path.is_file() else (404, {}, b"")
        if request.path not in ("/search", "/collections/ortho/items"):
            return documents.get(request.path, (404, {}, b""))
        asked = request.body or request.query
        first, last = asked.get("datetime", "0T/9T").split("/")
        if "T" not in first:
            return 400, {}, b"datetime is not RFC 3339"
        found, page = (
            [item for item in items if first <= item["properties"]["datetime"] <= last],
            int(asked.get("page", 0)),
        )
        link = {"href": "/search", "method": "POST", "merge": True, "body": {"page": page + 1}}
        if request.path != "/search":
            link = {"href": f"{request.path}?datetime={first}/{last}&page={page + 1}"}
        links = [link | {"rel": "next"}] * (page + 1 < len(found))
        return {"type": "FeatureCollection", "features": found[page : page + 1], "links": links}

    return answer
