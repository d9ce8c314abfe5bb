"""Programs that run inside sandboxes, on nothing but the standard library."""
