"""One item at one stocking point, with one supplier."""
