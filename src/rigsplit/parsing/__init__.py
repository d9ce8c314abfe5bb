"""How a model's reply becomes calls: `exact.py` reads it by its protocol, and `forgiving.py` by its intent."""
