"""`backtest` and `cross_validate`, which fit and predict many times."""
