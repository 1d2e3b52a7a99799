"""Spreadsheets: cell values, formulas and their text rendering."""
