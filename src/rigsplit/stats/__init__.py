"""Arrays in, estimates out. The task is the sampling unit, and intervals are 95%."""
