"""Environments whose ids the lab supplies itself."""
