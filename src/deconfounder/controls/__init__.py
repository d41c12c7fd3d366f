"""Negative controls: control outcomes, proxies, and the calibration of estimates."""
