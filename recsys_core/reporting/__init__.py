"""Reports: tables and plots built from finished results."""
