"""The kinds of failure. Each file declares a family of kinds and finds them; `order.py` lists the finders."""
