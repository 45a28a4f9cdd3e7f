"""Constants that a released version had, and that nothing here uses. moved.py leads to them."""

TOLERANCE, COMPILE_POINTS, COMPILE_FACTOR = 0.15, 4, 1.5
DETAILED_SHARE, MOST_SAMPLES = 0.095, 400
WARMING, SETTLING = 12_000_000, 250_000
