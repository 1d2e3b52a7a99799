"""Reading, creating and editing documents. The entry points are `reader.py` and `authoring.py`."""
