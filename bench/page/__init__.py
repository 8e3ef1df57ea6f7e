"""What report.py makes the pages of: templates, tables and charts."""
