"""A small plotter for each run's graphs and report. `chart` and `axes` lay one out; `png` and `report.svg` draw it.

Matplotlib's own layout costs too much here. Even a reused figure with fixed margins takes twice as long as a PNG, which
adds a fifth to a search's overhead for each trial, and over ten times as long as SVG. A paper's figure, which is drawn
once, is Matplotlib's: see `comparison.figure`.
"""
