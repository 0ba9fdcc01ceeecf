"""An item with a fixed shelf life."""
