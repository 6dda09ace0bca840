"""Statistics, power and the `Report`: values in, values out."""
