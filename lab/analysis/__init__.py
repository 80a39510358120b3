"""Metrics, statistics, graphs and the report. Everything here reads only what sessions wrote."""
