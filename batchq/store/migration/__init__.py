"""Reading results of older format versions."""
