"""Pixels and a mask to detections: rejection, descriptors, SVM. Knows neither GDAL nor Dask."""
