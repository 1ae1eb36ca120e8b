"""Running work on labelled data, in memory or on dask. Only here do the two differ."""
