"""NetCDF, Zarr and GRIB files."""
