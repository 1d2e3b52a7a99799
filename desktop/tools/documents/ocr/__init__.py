"""Optical character recognition with Tesseract. It runs locally, in the worker process."""
