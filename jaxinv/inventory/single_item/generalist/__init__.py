"""One network for many single-item problems: its starting rule, its features, and its training simulator."""
