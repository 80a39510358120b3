"""report.html: one self-contained page about an experiment, or comparing several."""

from lab.analysis.report.page import write_report, write_reports
