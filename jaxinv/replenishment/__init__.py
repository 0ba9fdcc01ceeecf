"""Tools that work on a user's own data: `fit`, `backtest`, `orders` and `allocate`."""
