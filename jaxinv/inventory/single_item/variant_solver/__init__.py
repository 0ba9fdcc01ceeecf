"""The optimal policy of `inventory` with options or periodic demand."""
