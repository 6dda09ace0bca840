"""Speed and calibration, measured. Nothing here is a test, and nothing ships."""
