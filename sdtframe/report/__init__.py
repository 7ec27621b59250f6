"""Verdicts as text, tables and pages."""
