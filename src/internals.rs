//! Entry points for the fuzz targets and benchmarks. Not a stable interface.
