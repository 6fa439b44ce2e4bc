"""A scene, synthetic or real, in every form in which it may be delivered, gives the same cars."""

import zipfile

import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
from affine import Affine
from rasterio.enums import ColorInterp

import tilecar
from benchmarks.forms import busy_scene, warped
from tilecar.study.pairing import pair_up
from tilecar.synthetic.town import CRS

from ..scenery import agreement, assert_same_cars, centres, cut_into_files, write_raster


class Scene:
    def __init__(self, pixels, transform, folder):
        self.pixels, self.transform = pixels, transform
        self.path = write_raster(folder / "clean.tif", self.pixels, self.transform, tiled=True)
        self.cars = tilecar.scan(self.path)

    def write(self, path, pixels=None, transform=None, **options):
        pixels = self.pixels if pixels is None else pixels
        return write_raster(path, pixels, self.transform @ (transform or Affine.identity()), **options)

    def copy(self, path, driver, **options):
        rasterio.shutil.copy(self.path, path, driver, **options)
        return path

    def cut(self, folder, **options):
        return cut_into_files(folder, self.pixels, self.transform, [700], [500, 1100], **options)

    def with_band(self, band):
        return np.dstack([self.pixels, np.broadcast_to(band, self.pixels.shape[:2]).astype(np.uint8)])

    def padded(self, value):
        return np.pad(self.pixels, ((130, 70), (90, 110), (0, 0)), constant_values=value), Affine.translation(-90, -130)


@pytest.fixture(scope="module", params=["synthetic", "real"])
def scene(request, town, tmp_path_factory):
    if request.param == "real":
        return Scene(*busy_scene(request.getfixturevalue("data")), tmp_path_factory.mktemp("scene"))
    return Scene(town.pixels[:900, :1200], town.transform, tmp_path_factory.mktemp("scene"))


def world_file(scene, folder):
    cv2.imwrite(str(folder / "a.png"), scene.pixels[..., ::-1])
    t = scene.transform @ Affine.translation(0.5, 0.5)
    (folder / "a.pgw").write_text("\r\n".join(map(repr, (t.a, t.d, t.b, t.e, t.c, t.f))))
    return folder / "a.png"


def zipped(scene, folder):
    with zipfile.ZipFile(folder / "Lieferung ä.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in scene.cut(folder / "tiles").iterdir():
            archive.write(path, f"ortho/{path.name}")
        archive.writestr("__MACOSX/ortho/._0_0.tif", "junk")
    return folder / "Lieferung ä.ZIP"


def listed(scene, folder):
    lines = ["# the flight", "", *(f'"tiles/{path.name}" ' for path in scene.cut(folder / "tiles").iterdir())]
    (folder / "files.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return folder / "files.txt"


def tile_index(scene, folder):
    paths = sorted(scene.cut(folder / "tiles").iterdir())
    outlines = [shapely.box(*rasterio.open(path).bounds) for path in paths]
    gpd.GeoDataFrame({"location": list(map(str, paths))}, geometry=outlines, crs=CRS).to_file(folder / "a.gti.gpkg")
    return folder / "a.gti.gpkg"


def messy_folder(scene, folder):
    scene.cut(folder, name="Blatt {}/dalle é {}.TIF")
    (folder / "readme.txt").write_text("Thank you for your order.")
    (folder / "._junk.tif").write_bytes(b"junk")
    cv2.imwrite(str(folder / "logo.png"), scene.pixels[:40, :40])
    scene.write(folder / "dsm.tif", np.ones((1500, 1500), np.float32))
    scene.write(folder / "index.tif", scene.pixels[::50, ::50], Affine.scale(50))
    gpd.GeoSeries([shapely.Point(0, 0)], crs=CRS).to_file(folder / "sheets.gpkg")
    rasterio.shutil.copy(folder / "Blatt 0/dalle é 0.TIF", folder / "first.vrt", "VRT")
    return folder


def described(scene, folder):
    path = scene.write(
        folder / "a.tif", scene.with_band(90)[..., [2, 1, 0, 3]], photometric="minisblack", alpha="unspecified"
    )
    with rasterio.open(path, "r+") as file:
        file.descriptions = ("Blue", "Green", "Red", "NIR")
    return path


def nir_as_alpha(scene, folder):
    nir = np.where(scene.pixels[..., 1] < 30, 0, scene.pixels[..., 1])
    path = scene.write(folder / "a.tif", scene.with_band(nir), photometric="rgb", alpha="yes")
    assert rasterio.open(path).colorinterp[3] == ColorInterp.alpha
    return path


def masked_collar(scene, folder, as_alpha):
    (pixels, shift), valid = (
        scene.padded(77),
        np.pad(np.full(scene.pixels.shape[:2], 255, np.uint8), ((130, 70), (90, 110))),
    )
    if as_alpha:
        return scene.write(folder / "a.tif", np.dstack([pixels, valid]), shift, photometric="rgb", alpha="yes")
    return scene.write(folder / "a.tif", pixels, shift, mask=valid)


def nan_collar(scene, folder):
    pixels = np.pad(scene.pixels.astype(np.float32) / 255, ((130, 70), (90, 110), (0, 0)), constant_values=np.nan)
    return scene.write(folder / "a.tif", pixels, Affine.translation(-90, -130))


EXACT = {
    "striped": lambda s, d: s.write(d / "a.tif", compress="lzw"),
    "BigTIFF by band": lambda s, d: s.write(d / "a.tif", bigtiff="yes", interleave="band"),
    "COG": lambda s, d: s.copy(d / "a.tif", "COG"),
    "JPEG 2000": lambda s, d: s.copy(d / "a.jp2", "JP2OpenJPEG", reversible="yes", quality=100),
    "PNG with aux.xml": lambda s, d: s.copy(d / "a.png", "PNG", zlevel=1),
    "VRT": lambda s, d: s.copy(d / "a.vrt", "VRT"),
    "GeoPackage": lambda s, d: s.copy(d / "a.gpkg", "GPKG", tile_format="png", zlevel=1),
    "tile index": tile_index,
    "zip": zipped,
    "list": listed,
    "glob": lambda s, d: str(s.cut(d) / "*.tif"),
    "messy folder": messy_folder,
    "south up": lambda s, d: s.write(d / "a.tif", s.pixels[::-1], Affine(1, 0, 0, 0, -1, len(s.pixels))),
    "transposed": lambda s, d: s.write(d / "a.tif", s.pixels.swapaxes(0, 1), Affine.permutation()),
    "5 cm": lambda s, d: s.write(d / "a.tif", s.pixels.repeat(2, 0).repeat(2, 1), Affine.scale(0.5)),
    "RGBA": lambda s, d: s.write(d / "a.tif", s.with_band(255), photometric="rgb", alpha="yes"),
    "RGB + NIR": lambda s, d: s.write(
        d / "a.tif", s.with_band(s.pixels[..., 1]), photometric="rgb", alpha="unspecified"
    ),
    "NIR tagged as alpha": nir_as_alpha,
    "BGR + NIR, described": described,
    "nodata 0": lambda s, d: s.write(d / "a.tif", nodata=0),
    "nodata 255": lambda s, d: s.write(d / "a.tif", nodata=255),
    "alpha collar": lambda s, d: masked_collar(s, d, True),
    "mask collar": lambda s, d: masked_collar(s, d, False),
    "16 bits": lambda s, d: s.write(d / "a.tif", s.pixels * np.uint16(257)),
    "float with NaN": nan_collar,
    "DataArray": lambda s, d: rioxarray.open_rasterio(s.path).load(),
    "lazy DataArray": lambda s, d: rioxarray.open_rasterio(s.path, chunks=600).transpose("y", "x", "band"),
    "flipped DataArray": lambda s, d: rioxarray.open_rasterio(s.path).isel(y=slice(None, None, -1)),
}


@pytest.mark.parametrize("form", EXACT)
def test_the_same_pixels_give_exactly_the_same_cars(form, scene, tmp_path):
    assert_same_cars(tilecar.scan(EXACT[form](scene, tmp_path)), scene.cars)


def test_a_world_file_with_the_crs_given_by_option(scene, tmp_path):
    path = world_file(scene, tmp_path)
    with pytest.raises(tilecar.TilecarError, match=r"a\.png has coordinates but no CRS.*--crs"):
        tilecar.scan(path)
    assert_same_cars(tilecar.scan(path, crs=CRS), scene.cars)


def test_bands_named_by_option(scene, tmp_path):
    path = scene.write(tmp_path / "a.tif", scene.with_band(90)[..., [3, 2, 1, 0]])
    assert_same_cars(tilecar.scan(path, bands="nir,blue,green,red"), scene.cars)


def mixed(scene, folder):
    scene.write(folder / "a.tif", scene.pixels[:, :800])
    east = scene.transform @ Affine.translation(780, 0)
    write_raster(folder / "b.tif", *warped(scene.pixels[:, 780:], east, "EPSG:4326", 0.07), "EPSG:4326")
    return folder


def cog_with_overviews(scene, folder):
    fine = scene.write(
        folder / "fine.tif",
        cv2.resize(scene.pixels, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
        Affine.scale(0.5),
    )
    rasterio.shutil.copy(fine, folder / "a.tif", "COG", compress="none")
    return folder / "a.tif"


def in_crs(crs, gsd_m=0.09):
    return lambda s, d: write_raster(d / "a.tif", *warped(s.pixels, s.transform, crs, gsd_m), crs)


def resized(fx, fy):
    return lambda s, d: s.write(
        d / "a.tif",
        cv2.resize(s.pixels, None, fx=fx, fy=fy, interpolation=cv2.INTER_CUBIC),
        Affine.scale(1 / fx, 1 / fy),
    )


def rotated(scene, folder):
    turn = Affine.translation(800, -560) @ Affine.rotation(45)
    matrix = np.reshape((Affine.translation(-0.5, -0.5) @ turn @ Affine.translation(0.5, 0.5))[:6], (2, 3))
    return scene.write(
        folder / "a.tif",
        cv2.warpAffine(scene.pixels, matrix, (2400, 2400), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP),
        turn,
    )


CLOSE = {
    "degrees": in_crs("EPSG:4326"),
    "Web Mercator": in_crs("EPSG:3857"),
    "feet": in_crs("+proj=lcc +lat_1=58 +lat_2=62 +lat_0=55 +lon_0=20 +datum=WGS84 +units=us-ft"),
    "non-square pixels": resized(2, 0.8),
    "2 cm": resized(5, 5),
    "rotated": rotated,
    "mixed CRSs and sizes": mixed,
    "COG overviews": cog_with_overviews,
    "JPEG": lambda s, d: s.copy(d / "a.jpg", "JPEG", quality=90),
    "MBTiles": lambda s, d: s.copy(
        d / "a.mbtiles", "MBTiles", zoom_level_strategy="upper", tile_format="jpeg", quality=90
    ),
    "11 bits": lambda s, d: s.write(d / "a.tif", s.pixels * np.uint16(8), nbits=11),
    "12 bits, dim, with an offset": lambda s, d: s.write(d / "a.tif", s.pixels * np.uint16(5) + 900),
    "signed with nodata": lambda s, d: s.write(
        d / "a.tif",
        np.where(s.padded(0)[0].any(2)[..., None], s.padded(0)[0] * np.int16(20), np.int16(-9999)),
        s.padded(0)[1],
        nodata=-9999,
    ),
    "white collar": lambda s, d: s.write(d / "a.tif", *s.padded(255)),
    "black collar in JPEG": lambda s, d: s.write(
        d / "a.tif", *s.padded(0), compress="jpeg", jpeg_quality=90, tiled=True
    ),
}


@pytest.mark.parametrize("form", CLOSE)
def test_resampled_forms_agree_in_place_size_and_azimuth(form, scene, tmp_path):
    cars = tilecar.scan(CLOSE[form](scene, tmp_path))
    assert agreement(centres(cars), centres(scene.cars)) >= 0.95
    found, clean = (
        frame.iloc[index]
        for frame, index in zip((cars, scene.cars), pair_up(centres(cars), centres(scene.cars), 1), strict=True)
    )
    assert found.length_m.mean() == pytest.approx(clean.length_m.mean(), rel=0.03)
    assert abs(np.median((found.azimuth_deg.to_numpy() - clean.azimuth_deg.to_numpy() + 90) % 180 - 90)) < 1
