"""Worlds from Gymnasium, arrays, CSV files and maps."""
