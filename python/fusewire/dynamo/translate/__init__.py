"""From a functional ATen graph to fusions: its regions, and a rule for each op."""
