"""Plan out-of-time backtests."""
