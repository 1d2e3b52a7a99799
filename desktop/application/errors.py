"""The storage errors that use cases raise, exported so that a front end can catch them without importing the store."""

from desktop.store.database import StoreError

__all__ = ["StoreError"]
