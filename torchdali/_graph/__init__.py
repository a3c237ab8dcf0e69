"""Graph nodes, the operator base class and its registry."""
