"""The report's figures, each as SVG for the page and as PDF for a paper."""
