"""What is made from a result: its summary, its report, its recipe, a CSV file, and a replay of one run."""
